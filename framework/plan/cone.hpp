#pragma once

// A node that isn't stored is computed wherever it is read. Its cone is all that one element of it then
// touches, down to the stored nodes.

#include <vector>

#include "framework/plan/passes.hpp"

namespace lamina::detail {

struct Use {
  NodeId node;
  /// Elements of it that are needed.
  std::int64_t copies = 1;
  /// Whether that is just the element at the same row-major position.
  bool aligned = true;
  /// It was aligned with this node, which was then broadcast. Reducing that again realigns it.
  NodeId broadcast_from = none;
  /// A hash of the views on the way to it. Equal routes need the same elements; others add to `copies`.
  long long route = 0;
};
/// In the order of the nodes.
using Cone = std::vector<Use>;

/// How many elements of its input one element of `node` combines, when it is written out.
std::int64_t fan_in(const Graph& graph, const Node& node);
/// From the cones of the node's inputs. That of a looped reduction is the cone of one term.
Cone cone_of(const Graph& graph, NodeId id, const std::vector<Cone>& cones, bool looped);

}  // namespace lamina::detail
