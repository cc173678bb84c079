#pragma once

#include <memory_resource>
#include <optional>
#include <unordered_map>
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
  NodeId broadcast(NodeId x, const Shape& shape) { return add({Op::broadcast, graph[x].dtype, shape, {x}}); }
  NodeId apply(Fn function, DType dtype, const NodeIds& inputs) {
    return add({Op::elementwise, dtype, graph[inputs[0]].shape, inputs, function});
  }
  NodeId constant(DType dtype, const Shape& shape, double value = 0) {
    return add({Op::constant, dtype, shape, {}, Number::of(value, dtype)});
  }
  /// Each element's position along `axis`.
  NodeId positions(const Shape& shape, int axis);
  /// The axis stays, as size 1.
  NodeId sum(NodeId x, int axis);

  NodeId unfold(NodeId x, const Window& window, std::int64_t count);
  /// `unfold` with one tap, which cuts or pads an axis.
  NodeId slice(NodeId x, const Window& window, std::int64_t count);
  /// Its adjoint.
  NodeId unslice(NodeId x, const Window& window, std::int64_t size);
  NodeId move_axis(NodeId x, int from, int to);

  Graph graph;
  /// Given to the nodes that are added.
  int origin = 0;

 private:
  std::optional<NodeId> simplify(const Node& node);
  std::optional<NodeId> simplify_elementwise(const Node& node);
  std::optional<NodeId> simplify_reduction(const Node& node);

  bool plain_;
  std::pmr::monotonic_buffer_resource pool_;
  std::pmr::unordered_multimap<std::int64_t, NodeId> by_hash_{&pool_};
};

}  // namespace lamina::detail
