#pragma once

#include "distributed/sharding.hpp"
#include "framework/graph/trace.hpp"

namespace lamina::detail {

/// How the ranks hold one node of a step. By default each can compute all of it.
struct Placement {
  /// Where its samples lie, if its readers are to be divided.
  std::optional<Sharding> sharding = std::nullopt;
  /// Set where it is computed from parts of its inputs.
  std::optional<Split> split = std::nullopt;
  /// Each rank has only its own part, so the whole takes an exchange.
  bool scattered = false;
  /// Each rank has a term, and the value is their sum.
  bool summed = false;
  /// Its only reader is linear and works on the terms, so they aren't sent.
  bool passed_on = false;
  /// For a scan of which each rank runs its own samples: how its body is placed, and each output of that
  /// divided.
  std::vector<Placement> body = {};
  std::vector<std::optional<Sharding>> outputs = {};
};

/// Follows the batches of `trace` forward through the `live` nodes of its graph.
std::vector<Placement> place_nodes(const Graph& graph, const std::vector<bool>& live, const Trace& trace,
                                   const Ranks& ranks);

}  // namespace lamina::detail
