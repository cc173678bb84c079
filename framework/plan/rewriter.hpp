#pragma once

#include <map>
#include <optional>
#include <vector>

#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// Builds a graph in which equal nodes are one, and simplifies each node as it is added. The trace
/// can't do this: a gradient must tell apart values that happen to be equal.
class Rewriter {
 public:
  explicit Rewriter(bool plain) : plain_(plain) {}

  NodeId add(Node node);
  NodeId cast(NodeId x, DType dtype) { return add({Op::elementwise, dtype, graph[x].shape, {x}, Fn::cast}); }
  NodeId reshape(NodeId x, const Shape& shape) { return add({Op::reshape, graph[x].dtype, shape, {x}}); }

  NodeId unfold(NodeId x, const Window& window, std::int64_t count);
  /// `unfold` with one tap, which cuts or pads an axis.
  NodeId slice(NodeId x, const Window& window, std::int64_t count);
  /// Its adjoint.
  NodeId spread(NodeId x, const Window& window, std::int64_t size);
  NodeId move_axis(NodeId x, int from, int to);

  Graph graph;
  /// Given to the nodes that are added.
  int origin = 0;

 private:
  std::optional<NodeId> simplify(const Node& node);
  std::optional<NodeId> simplify_elementwise(const Node& node);
  std::optional<NodeId> simplify_reduction(const Node& node);

  bool plain_;
  std::map<std::vector<NodeId>, std::vector<NodeId>> by_inputs_;
};

/// Whether each node is an output or leads to one.
std::vector<bool> live_nodes(const Graph& graph);

}  // namespace lamina::detail
