#include "distributed/sharding.hpp"

namespace lamina::detail {
namespace {

constexpr int absent = -1;

/// One of an op's loops whose turns are independent, or are only combined at the end.
struct Loop {
  std::int64_t turns;
  /// The axis that it walks in the result, and then in each input.
  std::vector<int> axes;
};

std::vector<Loop> loops_of(const Contraction& op) {
  const auto loop = [&](std::int64_t turns, const std::array<int, 3>& by_role) {
    const auto axis = [&](Role role) { return by_role.at(static_cast<int>(role)); };
    return Loop{turns, {axis(op.result), axis(op.operand(0)), axis(op.operand(1))}};
  };
  const Loop batch = loop(op.layout.batch, {0, absent, 0});
  if (op.layout.groups > 1) return {batch, loop(op.layout.groups, {1, 0, 1})};
  return {batch, loop(op.layout.channels, {1, 1, absent}), loop(op.layout.filters, {absent, 0, 1})};
}

/// For the ops that treat their axes one by one.
std::optional<Loop> loop_along(const Graph& graph, const Node& node, int axis) {
  const bool slides = node.op == Op::unfold || node.op == Op::fold;
  if (slides && axis == node.as<Window>().axis) return std::nullopt;
  if (node.op == Op::unfold && axis == node.shape.rank() - 1) return std::nullopt;
  if (node.op == Op::concat && axis == node.as<Position>().index) return std::nullopt;
  if (node.op == Op::sort && axis == node.shape.rank() - 1) return std::nullopt;
  if (node.op == Op::matmul && axis >= node.shape.rank() - 2) {
    const bool is_rows = axis == node.shape.rank() - 2;
    return Loop{node.shape[axis], {axis, is_rows ? axis : absent, is_rows ? absent : axis}};
  }
  if (node.op == Op::scatter && axis == node.as<Scatter>().axis) {
    // Each rank sums the values of its own keys.
    if (!node.as<Scatter>().adds || node.inputs.size() == 3) return std::nullopt;
    return Loop{graph[node.inputs[1]].shape[axis], {absent, axis, axis}};
  }
  if (node.op == Op::reduce && node.as<Reduction>().reduces(axis))
    return Loop{graph[node.inputs[0]].shape[axis], {absent, axis}};

  Loop loop{node.shape[axis], {axis}};
  const int from = node.op == Op::permute ? node.as<std::vector<int>>()[axis] : axis;
  for (const NodeId input : node.inputs)
    loop.axes.push_back(graph[input].shape[from] == loop.turns ? from : absent);
  if (node.op == Op::gather && axis == node.as<Position>().index) loop.axes[1] = absent;
  return loop;
}

bool is_by_rank(const Graph& graph, const Node& node) {
  if (node.op == Op::reduce) return node.as<Reduction>().reduces(0) && node.shape[0] > 1;
  if (node.op != Op::broadcast) return false;
  const std::int64_t rows = graph[node.inputs[0]].shape[0];
  return rows != 1 && rows != node.shape[0];
}

std::vector<Loop> loops_of(const Graph& graph, const Node& node) {
  if (node.op == Op::contract) return loops_of(node.as<Contraction>());
  if (node.op == Op::scan || (node.op == Op::result && graph[node.inputs[0]].op == Op::scan)) return {};
  if (node.op == Op::composite || node.op == Op::result) {
    Loop batch{node.shape[0], {0}};
    for (const NodeId input : node.inputs)
      batch.axes.push_back(graph[input].shape.rank() > 0 && graph[input].shape[0] == batch.turns ? 0
                                                                                                 : absent);
    return {batch};
  }
  std::vector<Loop> loops;
  if (node.inputs.empty() || node.op == Op::custom || is_by_rank(graph, node)) return loops;
  for (int axis = 0; axis < node.shape.rank(); ++axis) {
    if (const std::optional<Loop> loop = loop_along(graph, node, axis)) loops.push_back(*loop);
  }
  if (const int last = node.shape.rank() - 1; node.op == Op::matmul)
    loops.push_back({graph[node.inputs[0]].shape[-1], {absent, last, last - 1}});
  return loops;
}

/// The same elements after a reshape, if the samples still lie within one axis.
std::optional<Sharding> reshaped(const Sharding& sharding, const Shape& from, const Shape& to) {
  std::int64_t outer = sharding.outer;
  for (int axis = 0; axis < sharding.axis; ++axis) outer *= from[axis];
  for (int axis = 0; axis < to.rank(); outer /= to[axis++]) {
    if (to[axis] % (outer * sharding.samples) == 0) return Sharding{axis, outer, sharding.samples};
    if (outer % to[axis] != 0) break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Sharding> batch_sharding(const Shape& shape, const Ranks& ranks) {
  if (shape.rank() == 0 || shape[0] == 1) return std::nullopt;
  // All even divisions are one, whatever a layer has merged into its batch.
  return Sharding{0, 1, ranks.count > 1 && shape[0] % ranks.count == 0 ? ranks.count : shape[0]};
}

Shard computed_shard(const Sharding& sharding, const Ranks& ranks) {
  const Shard shard = ranks.shard_of(sharding.samples);
  return shard.count > 0 ? shard : Shard{0, 1};
}

Shape shape_of_part(Shape whole, const Sharding& sharding, const Ranks& ranks) {
  whole[sharding.axis] = whole[sharding.axis] / sharding.samples * computed_shard(sharding, ranks).count;
  return whole;
}

std::optional<Split> split_with(const Graph& graph, const Node& node, int operand, const Sharding& sharding) {
  if (node.op == Op::reshape) {
    const Shape& from = graph[node.inputs[0]].shape;
    const bool backward = operand == the_result;
    const std::optional<Sharding> other =
        backward ? reshaped(sharding, node.shape, from) : reshaped(sharding, from, node.shape);
    if (!other) return std::nullopt;
    return Split{sharding, backward ? sharding : other, {backward ? other : sharding}};
  }
  for (const Loop& loop : loops_of(graph, node)) {
    if (loop.axes[operand + 1] != sharding.axis || loop.turns % (sharding.outer * sharding.samples) != 0)
      continue;
    std::vector<std::optional<Sharding>> shardings;
    shardings.reserve(loop.axes.size());
    for (const int axis : loop.axes)
      shardings.push_back(axis == absent ? std::nullopt
                                         : std::optional(Sharding{axis, sharding.outer, sharding.samples}));
    return Split{sharding, shardings[0], {shardings.begin() + 1, shardings.end()}};
  }
  return std::nullopt;
}

std::optional<Split> split_by_rank(const Graph& graph, const Node& node, const Ranks& ranks) {
  if (!is_by_rank(graph, node)) return std::nullopt;
  return Split{{0, 1, ranks.count},
               batch_sharding(node.shape, ranks),
               {batch_sharding(graph[node.inputs[0]].shape, ranks)}};
}

Node node_of_part(const Node& node, const Split& split, const std::vector<Shape>& inputs,
                  const Ranks& ranks) {
  Node part{node.op,
            node.dtype,
            split.result ? shape_of_part(node.shape, *split.result, ranks) : node.shape,
            {},
            node.attribute};
  auto* op = std::get_if<Contraction>(&part.attribute);
  // Terms keep their digits until they have been added.
  const bool may_widen = node.op == Op::matmul || (op != nullptr && op->result == Role::filter);
  if (!split.result && may_widen) part.dtype = widened(part.dtype);
  if (op != nullptr) {
    const auto shape = [&](Role role) {
      return role == op->result ? part.shape : inputs[role == op->operand(0) ? 0 : 1];
    };
    op->layout.batch = shape(Role::input)[0];
    op->layout.channels = static_cast<int>(shape(Role::input)[1]);
    op->layout.filters = static_cast<int>(shape(Role::filter)[0]);
    op->layout.groups = static_cast<int>(shape(Role::input)[1] / shape(Role::filter)[1]);
  }
  return part;
}

}  // namespace lamina::detail
