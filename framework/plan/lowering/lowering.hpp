#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "framework/plan/backend.hpp"
#include "framework/plan/layout.hpp"
#include "framework/plan/lowering/rewriter.hpp"

namespace lamina::detail {

/// A graph without repeated nodes, in which calls stand for all that needs a kernel.
struct Lowered {
  /// A copy that is written straight into its place in a concatenation.
  struct Part {
    NodeId whole;
    std::int64_t start;
  };

  Graph graph;
  std::vector<std::shared_ptr<const KernelConfig>> configs;
  /// Nodes that must be in memory, in this layout.
  std::unordered_map<NodeId, Layout> layouts;
  /// Those of them that lie in a custom op's own memory.
  std::unordered_map<NodeId, std::byte*> homes;
  std::unordered_map<NodeId, Part> parts;

  const KernelConfig& config(NodeId call) const { return *configs[graph[call].as<Position>().index]; }
  /// Null unless the node is a call that has one.
  const Epilogue* epilogue(NodeId id) const {
    return graph[id].op == Op::call && config(id).epilogue ? &*config(id).epilogue : nullptr;
  }
  /// Whether the node is a concatenation that its parts write.
  bool is_assembled(NodeId id) const {
    return graph[id].op == Op::concat && parts.contains(graph[id].inputs[0]);
  }
};

/// Builds the lowered graph. A target rewrites each node that needs a kernel with the public functions.
class Lowering : public Rewriter {
 public:
  Lowering(const Target& target, const StepOptions& options)
      : Rewriter(options.plain), options(options), costs(target.costs()), target_(target) {}

  /// The composites of `traced` have been decomposed.
  Lowered run(const Graph& traced);

  /// One that nothing else uses.
  NodeId new_copy(NodeId x);
  /// `x` or a copy, in memory as `wanted`.
  NodeId stored(NodeId x, const Layout& wanted);
  /// The same for a kernel that sees only memory, so the node may have another shape.
  NodeId in_memory(NodeId x, const Layout& wanted);
  NodeId in_memory(NodeId x) { return in_memory(x, Layout::row_major(graph[x].shape)); }
  /// The layout that `x` already has, or would best be stored in.
  Layout natural_layout(NodeId x) const;
  /// Whether this is a scan's body, and `x` is the same in every turn. Storing it then costs the turns
  /// nothing.
  bool is_invariant(NodeId x);
  bool has_layout(NodeId x) const { return out_.layouts.contains(x); }

  /// The operands are in memory. The result is too, by default row-major, unless an epilogue takes it.
  NodeId call(KernelConfig config, NodeIds operands, DType dtype, const Shape& shape,
              const std::optional<Layout>& layout = std::nullopt);
  /// A call for a custom op's node.
  NodeId custom(const Node& node, std::any launcher);

  const StepOptions options;
  const Target::Costs costs;

 private:
  NodeId lower(Node node);
  NodeId concat(Node node);
  NodeId scan(const Node& node);
  NodeId output(NodeId x, Output::Kind kind);
  std::optional<NodeId> same_memory(NodeId x, Layout wanted);

  const Target& target_;
  Lowered out_;
  /// For a node that has been rewritten, what took its place.
  std::unordered_map<NodeId, NodeId> replacements_;
  std::map<std::pair<NodeId, Layout>, NodeId> copies_;
  /// Calls with an epilogue and assembled concatenations. They can write any layout with this axis last.
  std::unordered_map<NodeId, int> inner_axes_;
  std::set<NodeId> outputs_;
  /// In a scan's body: the variables from this one on are never assigned.
  std::optional<int> first_invariant_;
  std::vector<bool> invariant_;
};

}  // namespace lamina::detail
