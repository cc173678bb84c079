#pragma once

#include "distributed/buckets.hpp"
#include "framework/core/ranks.hpp"

namespace lamina::detail {

/// A step is traced for the whole batch, as in one process. This gives the graph that has the same outputs on
/// every rank, and in which each computes what it can on its own samples only.
Graph divided(const Graph& graph, const Trace& trace, const Ranks& ranks, Buckets buckets);

}  // namespace lamina::detail
