#pragma once

#include <functional>

#include "framework/plan/lowering/lowering.hpp"

namespace lamina::detail {

/// Values [outer, length, inner] go to a table [outer, entries, inner]. The operands are the keys, the values
/// and the table, which is changed in place.
struct ScatterProblem {
  std::int64_t outer, length, entries, inner;
  /// Whether the keys have these axes. Otherwise they serve all of each.
  bool keys_have_outer, keys_have_inner;
  bool adds;
  DType key_type, dtype;
  /// Pieces of the length, each of which gets a table of its own.
  std::int64_t parts = 1;
};

ScatterProblem scatter_problem(const Graph& graph, const Node& node);
/// In memory.
NodeIds keys_and_values(Lowering& out, const Node& node, const ScatterProblem& problem);

NodeId lower_scatter(Lowering& out, const Node& node,
                     const std::function<std::any(const ScatterProblem&)>& launcher);

}  // namespace lamina::detail
