#include "framework/plan/lowering/rewriter.hpp"

#include <algorithm>
#include <cmath>

#include "framework/core/bytes.hpp"

namespace lamina::detail {

NodeId Rewriter::add(Node node) {
  if (const std::optional<NodeId> simpler = simplify(node)) return *simpler;
  const std::int64_t hash = hash_of(node);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const Node& old = graph[entry->second];
    if (old.op == node.op && old.dtype == node.dtype && old.shape == node.shape &&
        old.inputs == node.inputs && old.attribute == node.attribute)
      return entry->second;
  }
  node.origin = origin;
  return by_hash_.emplace(hash, graph.add(std::move(node)))->second;
}

NodeId Rewriter::positions(const Shape& shape, int axis) {
  Shape along;
  for (int other = 0; other < shape.rank(); ++other) along.push_back(other == axis ? shape[axis] : 1);
  return broadcast(reshape(add({Op::iota, DType::i32, {shape[axis]}}), along), shape);
}

NodeId Rewriter::sum(NodeId x, int axis) {
  Shape shape = graph[x].shape;
  shape[axis] = 1;
  return add({Op::reduce, graph[x].dtype, shape, {x}, Reduction{Fn::add, 1U << axis}});
}

NodeId Rewriter::unfold(NodeId x, const Window& window, std::int64_t count) {
  Shape shape = graph[x].shape;
  shape[window.axis] = count;
  shape.push_back(window.kernel);
  return add({Op::unfold, graph[x].dtype, shape, {x}, window});
}

NodeId Rewriter::slice(NodeId x, const Window& window, std::int64_t count) {
  if (window == Window{window.axis} && count == graph[x].shape[window.axis]) return x;
  const NodeId windows = unfold(x, window, count);
  return reshape(windows, graph[windows].shape.erased(-1));
}

NodeId Rewriter::unslice(NodeId x, const Window& window, std::int64_t size) {
  if (window.stride == 1) return slice(x, {.axis = window.axis, .before = -window.before}, size);
  Shape shape = graph[x].shape;
  const NodeId windows = reshape(x, shape.inserted(-1, 1));
  shape[window.axis] = size;
  return add({Op::fold, graph[x].dtype, shape, {windows}, window});
}

NodeId Rewriter::move_axis(NodeId x, int from, int to) {
  const Shape& shape = graph[x].shape;
  std::vector<int> order = first_numbers(shape.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return add({Op::permute, graph[x].dtype, shape.erased(from).inserted(to, shape[from]), {x}, order});
}

std::optional<NodeId> Rewriter::simplify(const Node& node) {
  if (node.op == Op::elementwise) return simplify_elementwise(node);
  if (node.op == Op::reduce) return simplify_reduction(node);
  if (node.op == Op::unfold && graph[node.inputs[0]].op == Op::constant &&
      node.as<Window>().stays_inside(graph[node.inputs[0]].shape, node.shape)) {
    return add({Op::constant, node.dtype, node.shape, {}, graph[node.inputs[0]].attribute});
  }
  if (node.op != Op::reshape && node.op != Op::broadcast && node.op != Op::permute) return std::nullopt;
  const Node& x = graph[node.inputs[0]];
  if (x.op == Op::constant) return add({Op::constant, x.dtype, node.shape, {}, x.attribute});
  if (node.op != Op::permute) {
    if (x.shape == node.shape) return node.inputs[0];
    if (x.op == node.op) return add({node.op, node.dtype, node.shape, x.inputs});
    return std::nullopt;
  }
  std::vector<int> order = node.as<std::vector<int>>();
  if (std::ranges::is_sorted(order)) return node.inputs[0];
  if (x.op != Op::permute) return std::nullopt;
  for (int& axis : order) axis = x.as<std::vector<int>>()[axis];
  return add({Op::permute, node.dtype, node.shape, x.inputs, order});
}

std::optional<NodeId> Rewriter::simplify_elementwise(const Node& node) {
  const Node& x = graph[node.inputs[0]];
  if (node.is(Fn::cast)) {
    if (x.dtype == node.dtype) return node.inputs[0];
    if (x.op == Op::constant) {
      return add({Op::constant, node.dtype, node.shape, {}, x.as<Number>().converted(x.dtype, node.dtype)});
    }
    const DType source = x.is(Fn::cast) ? graph[x.inputs[0]].dtype : DType::boolean;
    if (is_real(source) && promoted(source, x.dtype) == x.dtype) return cast(x.inputs[0], node.dtype);
  }
  if (node.is(Fn::divide) && is_real(node.dtype) && graph[node.inputs[1]].op == Op::constant) {
    // Only a power of two has an exact reciprocal.
    const Node& divisor = graph[node.inputs[1]];
    int exponent = 0;
    if (std::frexp(divisor.as<Number>().real, &exponent) == 0.5 && std::abs(exponent) < 100) {
      const NodeId factor =
          add({Op::constant, divisor.dtype, node.shape, {}, Number{.real = 1 / divisor.as<Number>().real}});
      return add({Op::elementwise, node.dtype, node.shape, {node.inputs[0], factor}, Fn::multiply});
    }
  }
  for (const int side : {0, 1}) {
    if (!node.is(Fn::multiply) && !node.is(Fn::both)) break;
    const Node& factor = graph[node.inputs[side]];
    if (factor.op == Op::constant && factor.as<Number>() == Number::of(1, factor.dtype))
      return cast(node.inputs[1 - side], node.dtype);
  }
  return std::nullopt;
}

std::optional<NodeId> Rewriter::simplify_reduction(const Node& node) {
  const Node& terms = graph[node.inputs[0]];
  if (terms.shape == node.shape) return node.inputs[0];
  const auto& reduction = node.as<Reduction>();
  if (plain_ || reduction.combine != Fn::add) return std::nullopt;

  // A factor that all terms share leaves the sum, which then often equals another: a normalisation's
  // backward pass needs two sums, not three.
  const auto sum_of = [&](NodeId x) { return add({Op::reduce, node.dtype, node.shape, {x}, reduction}); };
  if (terms.is(Fn::negate))
    return add({Op::elementwise, node.dtype, node.shape, {sum_of(terms.inputs[0])}, Fn::negate});
  if (!terms.is(Fn::multiply)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Node& factor = graph[terms.inputs[side]];
    if (factor.op != Op::broadcast) continue;
    bool shared = true;
    for (int axis = 0; axis < node.shape.rank(); ++axis) {
      shared = shared && (!reduction.reduces(axis) || graph[factor.inputs[0]].shape[axis] == 1);
    }
    if (!shared) continue;
    const NodeId outside = add({Op::broadcast, factor.dtype, node.shape, factor.inputs});
    return add(
        {Op::elementwise, node.dtype, node.shape, {sum_of(terms.inputs[1 - side]), outside}, Fn::multiply});
  }
  return std::nullopt;
}

}  // namespace lamina::detail
