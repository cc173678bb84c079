#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "framework/graph/gradient_sum.hpp"
#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// What has reached each node, the latest node first.
using GradientSums = std::map<NodeId, GradientSum, std::greater<>>;
/// Whether a gradient can pass from `node` to an input that `varies`.
bool follows_any(const Node& node, const std::vector<bool>& varies);
/// Passes the sums on to the inputs that vary, from all nodes or only from those `inside`.
void propagate(GradientSums& sums, const std::vector<bool>& varies, const std::set<NodeId>* inside = nullptr);
/// The same for one scan, from what has reached its results.
void add_scan_gradients(Value scan, std::map<ScanResult, GradientSum>& upstreams,
                        const std::vector<bool>& varies, GradientSums& sums);

/// The gradients of `y`; none for an `x` that it doesn't depend on.
std::vector<std::optional<Value>> backpropagate(Value y, const std::vector<Value>& xs);
/// The step being traced then depends on the answer, even if it leaves `variable` alone.
bool is_frozen(const Variable& variable);

}  // namespace lamina::detail
