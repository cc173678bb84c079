#include "framework/plan/evaluator.hpp"

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail {

Index Evaluator::offset(const Strides& strides, const Coordinates& at) const {
  Index sum = code_.number(0);
  for (std::size_t axis = 0; axis < at.size(); ++axis) sum = std::move(sum) + at[axis] * strides[axis];
  return sum;
}

Register Evaluator::element(NodeId id, const Coordinates* at, Register guard) {
  const Node& node = graph_[id];
  if (const auto given = std::ranges::find(group_.given, id); given != group_.given.end()) {
    return code_.given(static_cast<int>(given - group_.given.begin()), node.dtype);
  }
  const std::tuple key(id, guard, at);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const auto place = memory_.places.find(id);
  // A group that is written again, with other loops, has already placed its own members.
  if (place == memory_.places.end() || std::ranges::count(group_.members, id) > 0)
    return known_[key] = compute(node, at, guard);
  const auto& [slot, strides] = place->second;
  return known_[key] = code_.load(slot, memory_.slots[slot], offset(strides, *at), guard);
}

Coordinates Evaluator::broadcast_from(NodeId x, Coordinates at) const {
  for (int axis = 0; axis < graph_[x].shape.rank(); ++axis) {
    if (graph_[x].shape[axis] == 1) at[axis] = code_.number(0);
  }
  return at;
}

Register Evaluator::compute(const Node& node, const Coordinates* at, Register guard) {
  switch (node.op) {
    case Op::constant: return code_.constant(node.as<Number>(), node.dtype);
    case Op::iota: return code_.cast(code_.value_of(at->front()), node.dtype);
    case Op::copy: return element(node.inputs[0], at, guard);
    case Op::elementwise: {
      std::array<Register, 3> arguments{none, none, none};
      std::ranges::transform(node.inputs, arguments.begin(),
                             [&](NodeId input) { return element(input, at, guard); });
      return code_.apply(node.as<Fn>(), node.dtype, arguments);
    }
    default: return move(node, *at, guard);
  }
}

Register Evaluator::move(const Node& node, Coordinates at, Register guard) {
  const NodeId x = node.inputs[0];
  switch (node.op) {
    case Op::broadcast: return element(x, broadcast_from(x, std::move(at)), guard);
    case Op::permute: {
      Coordinates source(at.size());
      for (std::size_t axis = 0; axis < at.size(); ++axis)
        source[node.as<std::vector<int>>()[axis]] = std::move(at[axis]);
      return element(x, std::move(source), guard);
    }
    case Op::gather: {
      const NodeId indices = node.inputs[1];
      const int axis = node.as<Position>().index;
      at[axis] = code_.term(element(indices, broadcast_from(indices, at), guard), graph_[x].shape[axis]);
      return element(x, std::move(at), guard);
    }
    case Op::reshape:
      // A padded axis was padded to make its loop a round length.
      code_.may_split = guard == none;
      at = code_.reshape(at, node.shape, graph_[x].shape);
      code_.may_split = true;
      return element(x, std::move(at), guard);
    case Op::unfold: return unfold(node, std::move(at), guard);
    case Op::fold: return fold(node, std::move(at), guard);
    case Op::concat: return concat(node, std::move(at), guard);
    case Op::reduce: return unrolled(node, std::move(at), guard);
    default: fail("internal error: a kernel reads a tensor that no earlier kernel wrote");
  }
}

Register Evaluator::unfold(const Node& node, Coordinates at, Register guard) {
  const auto& window = node.as<Window>();
  const NodeId x = node.inputs[0];
  const std::int64_t size = graph_[x].shape[window.axis];
  Index& source = at[window.axis];
  source = source * window.stride + at.back() * window.dilation + -window.before;
  const Register fill = code_.constant(Number::of(window.fill, node.dtype), node.dtype);
  if (code_.never_within(source, size)) return fill;
  const Register inside =
      window.stays_inside(graph_[x].shape, node.shape) ? none : code_.within(source, size);
  at.pop_back();
  return code_.select(inside, node.dtype, element(x, at, code_.both(guard, inside)), fill);
}

Register Evaluator::fold(const Node& node, Coordinates at, Register guard) {
  const auto& window = node.as<Window>();
  const NodeId x = node.inputs[0];
  const Index padded = at[window.axis] + window.before;
  const bool dense = window.dilation == 1;
  const std::int64_t terms = dense ? divide_up(window.kernel, window.stride) : window.kernel;
  at.emplace_back();
  Register sum = none;
  for (std::int64_t term = 0; term < terms; ++term) {
    // Without dilation, only every stride-th tap can reach this element; with it, each tap is tried.
    const Index shifted = padded + -term * (dense ? window.stride : window.dilation);
    const std::int64_t covered = graph_[x].shape[window.axis] * window.stride;
    if (code_.never_within(shifted, covered)) continue;
    const auto [position, excess] = code_.divide(shifted, window.stride);
    const std::int64_t allowed = dense ? window.kernel - term * window.stride : 1;
    Register covers = code_.within(shifted, covered);
    if (allowed < window.stride) covers = code_.both(covers, code_.within(excess, allowed));
    at[window.axis] = position;
    at.back() = dense ? excess + term * window.stride : code_.number(term);
    const Register part = code_.select(covers, node.dtype, element(x, at, code_.both(guard, covers)),
                                       code_.constant({}, node.dtype));
    sum = sum == none ? part : code_.apply(Fn::add, widened(node.dtype), {sum, part, none});
  }
  return sum == none ? code_.constant({}, node.dtype) : code_.cast(sum, node.dtype);
}

Register Evaluator::concat(const Node& node, Coordinates at, Register guard) {
  const int axis = node.as<Position>().index;
  Register result = none;
  for (const NodeId part : node.inputs) {
    const std::int64_t size = graph_[part].shape[axis];
    if (!code_.never_within(at[axis], size)) {
      const Register inside = code_.within(at[axis], size);
      const Register value = element(part, at, code_.both(guard, inside));
      result = result == none ? value : code_.select(inside, node.dtype, value, result);
    }
    at[axis] = at[axis] + -size;
  }
  return result == none ? code_.constant({}, node.dtype) : result;
}

Register Evaluator::unrolled(const Node& node, Coordinates at, Register guard) {
  const auto& reduction = node.as<Reduction>();
  const Shape& terms = graph_[node.inputs[0]].shape;
  Register total = none;
  for (std::int64_t term = 0; term < terms.size() / node.shape.size(); ++term) {
    std::int64_t rest = term;
    for (int axis = terms.rank() - 1; axis >= 0; --axis) {
      if (!reduction.reduces(axis)) continue;
      at[axis] = code_.number(rest % terms[axis]);
      rest /= terms[axis];
    }
    const Register value = element(node.inputs[0], at, guard);
    total = total == none ? value : code_.apply(reduction.combine, node.dtype, {total, value, none});
  }
  return total;
}

}  // namespace lamina::detail
