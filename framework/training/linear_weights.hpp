#pragma once

// Which variables a traced model multiplies by, for what rewrites its weights.

#include <optional>
#include <vector>

#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// The variable that a node reads, if that is all it does.
inline std::optional<Variable> variable_behind(const Graph& graph, NodeId id) {
  // A scan's body reads a variable through a cast to its own type.
  const Node* node = &graph[id];
  while (node->is(Fn::cast) && node->backward && graph[node->inputs[0]].dtype == node->dtype)
    node = &graph[node->inputs[0]];
  if (node->op != Op::variable) return std::nullopt;
  return graph.variables[node->as<Position>().index];
}

/// The weight of each `linear` that takes a variable.
inline std::vector<Variable> linear_weights(const Graph& graph) {
  std::vector<Variable> weights;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* op = std::get_if<Contraction>(&graph[id].attribute);
    if (op == nullptr || op->result != Role::output) continue;
    const std::optional<Variable> filter = variable_behind(graph, graph[id].inputs[1]);
    if (filter && filter->shape().rank() == 2) weights.push_back(*filter);
  }
  return weights;
}

}  // namespace lamina::detail
