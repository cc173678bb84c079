#include "framework/plan/lowering/scatter.hpp"

namespace lamina::detail {
namespace {

/// Every entry tries every key, which fuses.
NodeId by_comparison(Lowering& out, const Node& node, std::int64_t length) {
  const int axis = node.as<Scatter>().axis;
  const NodeId entries = out.positions(node.shape, axis);
  const NodeId zero = out.constant(node.dtype, node.shape);
  NodeId total = none;
  for (std::int64_t turn = 0; turn < length; ++turn) {
    const auto own = [&](NodeId x) {
      return out.broadcast(out.slice(x, {.axis = axis, .before = -turn}, 1), node.shape);
    };
    const NodeId matches =
        out.apply(Fn::equal, DType::boolean, {own(out.cast(node.inputs[0], DType::i32)), entries});
    const NodeId term = out.apply(Fn::where, node.dtype, {matches, own(node.inputs[1]), zero});
    total = turn == 0 ? term : out.apply(Fn::add, node.dtype, {total, term});
  }
  return total;
}

}  // namespace

ScatterProblem scatter_problem(const Graph& graph, const Node& node) {
  const auto [axis, adds] = node.as<Scatter>();
  const Shape &keys = graph[node.inputs[0]].shape, &values = graph[node.inputs[1]].shape;
  ScatterProblem problem{.outer = 1,
                         .length = values[axis],
                         .entries = node.shape[axis],
                         .inner = 1,
                         .keys_have_outer = false,
                         .keys_have_inner = false,
                         .adds = adds,
                         .key_type = node.shape[axis] >> 31 == 0 ? DType::i32 : DType::i64,
                         .dtype = node.dtype};
  for (int other = 0; other < values.rank(); ++other) {
    if (other == axis) continue;
    (other < axis ? problem.outer : problem.inner) *= values[other];
    (other < axis ? problem.keys_have_outer : problem.keys_have_inner) |= keys[other] > 1;
  }
  return problem;
}

NodeIds keys_and_values(Lowering& out, const Node& node, const ScatterProblem& problem) {
  const Shape values = out.graph[node.inputs[1]].shape;
  Shape keys = out.graph[node.inputs[0]].shape;
  for (int other = 0; other < values.rank(); ++other) {
    if (other < node.as<Scatter>().axis ? problem.keys_have_outer : problem.keys_have_inner)
      keys[other] = values[other];
  }
  return {out.in_memory(out.broadcast(out.cast(node.inputs[0], problem.key_type), keys)),
          out.in_memory(node.inputs[1])};
}

NodeId lower_scatter(Lowering& out, const Node& node,
                     const std::function<std::any(const ScatterProblem&)>& launcher) {
  ScatterProblem problem = scatter_problem(out.graph, node);
  const bool adds = problem.adds, has_base = node.inputs.size() == 3;
  const bool is_short =
      problem.length == 1 || (problem.length <= 16 && out.costs.is_small(problem.length * node.shape.size()));
  if (adds && !has_base && is_short && problem.key_type == DType::i32 && !out.options.plain)
    return by_comparison(out, node, problem.length);
  NodeIds operands = keys_and_values(out, node, problem);

  // A frequent key would make one long and inexact sum, so a small table is summed in parts.
  if (adds)
    problem.parts = std::max<std::int64_t>(1, problem.length / std::max<std::int64_t>(256, problem.entries));
  const Shape shape = problem.parts > 1 ? Shape{problem.parts, node.shape.size()} : node.shape;
  const bool on_base = has_base && problem.parts == 1;
  operands.push_back(out.in_memory(on_base ? node.inputs[2] : out.new_copy(out.constant(node.dtype, shape))));
  const NodeId tables = out.call({.name = "scatter", .launcher = launcher(problem), .in_place = true},
                                 operands, node.dtype, shape);
  if (problem.parts == 1) return tables;
  const NodeId total = out.reshape(out.sum(tables, 0), node.shape);
  return has_base ? out.apply(Fn::add, node.dtype, {node.inputs[2], total}) : total;
}

}  // namespace lamina::detail
