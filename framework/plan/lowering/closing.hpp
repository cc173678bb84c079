#pragma once

#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// Gives each live scan a body of its own, with only what its live results need. Nodes keep their ids.
void close_scans(Graph& graph);

}  // namespace lamina::detail
