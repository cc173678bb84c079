#pragma once

#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// Makes the backward pass of each recomputed block read a replica of its forward pass. The graph's
/// composites have been decomposed.
Graph with_replicas(Graph graph);

}  // namespace lamina::detail
