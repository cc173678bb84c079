// Slices, windows, gathers and scatters.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "onnx/export/emitter.hpp"

namespace lamina::detail::onnx {
namespace {

/// Where each tap of each window lies along an axis of `size`, or `size` if it lies outside.
Tensor taps_of(const Window& window, std::int64_t count, std::int64_t size) {
  Ints places(count * window.kernel);
  for (std::int64_t i = 0; i < std::ssize(places); ++i) {
    const std::int64_t at =
        i / window.kernel * window.stride + i % window.kernel * window.dilation - window.before;
    places[i] = at >= 0 && at < size ? at : size;
  }
  return {{count, window.kernel}, places};
}

/// The order of axes that moves one of them.
Ints moving(int rank, int from, int to) {
  const std::vector<int> axes = first_numbers(rank);
  Ints order(axes.begin(), axes.end());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Ints pads_along(int rank, int axis, std::int64_t before, std::int64_t after) {
  Ints pads(std::size_t{2} * rank);
  pads[axis] = before, pads[rank + axis] = after;
  return pads;
}

}  // namespace

Emitter::Named Emitter::one_tap(const Node& node) {
  const auto& window = node.as<Window>();
  const Shape& from = graph_[node.inputs[0]].shape;
  const std::int64_t size = from[window.axis],
                     end = (node.shape[window.axis] - 1) * window.stride - window.before + 1;
  const std::int64_t before = std::max<std::int64_t>(window.before, 0),
                     after = std::max<std::int64_t>(end - size, 0);
  std::string x = name(node.inputs[0]);
  if (before > 0 || after > 0) {
    const DType dtype = computed_type(node.dtype);
    const Names in{converted(x, node.dtype, dtype),
                   sizes(pads_along(from.rank(), window.axis, before, after)), number(window.fill, dtype)};
    x = converted(add("Pad", in), dtype, node.dtype);
  }
  if (node.shape[window.axis] != before + size + after) {
    x = add("Slice", {x, sizes(Ints{before - window.before}), sizes(Ints{before + end}),
                      sizes(Ints{window.axis}), sizes(Ints{window.stride})});
  }
  return {x, node.shape.erased(-1)};
}

std::string Emitter::windows(const Node& node) {
  const auto& window = node.as<Window>();
  const Shape& from = graph_[node.inputs[0]].shape;
  const std::string padded =
      add("Pad", {name(node.inputs[0]), sizes(pads_along(from.rank(), window.axis, 0, 1)),
                  number(window.fill, node.dtype)});
  const std::string taps = constant(taps_of(window, node.shape[window.axis], from[window.axis]));
  return add("Transpose", {add("Gather", {padded, taps}, {{"axis", std::int64_t{window.axis}}})},
             {{"perm", moving(node.shape.rank(), window.axis + 1, from.rank())}});
}

std::string Emitter::window_sums(const Node& node) {
  const auto& window = node.as<Window>();
  const int axis = window.axis, rank = node.shape.rank();
  const std::int64_t size = node.shape[axis], count = graph_[node.inputs[0]].shape[axis];
  Shape terms = node.shape, sums = node.shape, keys;
  terms[axis] = count * window.kernel, sums[axis] = size + 1;
  while (keys.rank() < rank - axis) keys.push_back(keys.rank() == 0 ? terms[axis] : 1);
  const std::string values =
      add("Transpose", {name(node.inputs[0])}, {{"perm", moving(rank + 1, rank, axis + 1)}});
  const Names in{expanded({number(0, node.dtype), {}}, sums),
                 expanded({constant(taps_of(window, count, size).reshape(keys)), keys}, terms),
                 add("Reshape", {values, sizes(terms)})};
  const std::string all =
      add("ScatterElements", in, {{"axis", std::int64_t{axis}}, {"reduction", std::string("add")}});
  return add("Slice", {all, sizes(Ints{0}), sizes(Ints{size}), sizes(Ints{axis})});
}

std::string Emitter::gather(const Node& node) {
  const int axis = node.as<Position>().index;
  const Node& indices = graph_[node.inputs[1]];
  const bool is_list = indices.shape.size() == indices.shape[axis];
  const std::string keys = is_list ? reshaped(written_.at(node.inputs[1]).source, {node.shape[axis]})
                                   : expanded(unexpanded(node.inputs[1]), node.shape);
  return add(is_list ? "Gather" : "GatherElements",
             {name(node.inputs[0]), converted(keys, indices.dtype, computed_type(indices.dtype))},
             {{"axis", std::int64_t{axis}}});
}

std::string Emitter::scatter(const Node& node) {
  const auto [axis, adds] = node.as<Scatter>();
  const Names in{
      node.inputs.size() > 2 ? name(node.inputs[2]) : expanded({number(0, node.dtype), {}}, node.shape),
      expanded(unexpanded(node.inputs[0]), graph_[node.inputs[1]].shape), name(node.inputs[1])};
  return add("ScatterElements", in,
             {{"axis", std::int64_t{axis}}, {"reduction", std::string(adds ? "add" : "none")}});
}

}  // namespace lamina::detail::onnx
