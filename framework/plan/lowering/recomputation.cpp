// A replica's inputs are tied to the gradient that reaches its block. That keeps it from being merged with
// the original, and from running before the backward pass has come so far.

#include "framework/plan/lowering/recomputation.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "framework/plan/lowering/rewriter.hpp"

namespace lamina::detail {
namespace {

class Replicator {
 public:
  explicit Replicator(const Graph& graph)
      : graph_(graph), live_(graph.live()), kept_(graph.size()), renamed_(graph.size()) {
    std::map<int, NodeId> starts;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!live_[id]) continue;
      const int block = site(id).recomputed;
      // A custom op may have effects, such as a sum over the ranks. One number costs nothing to keep, while a
      // replica that read the random key would hold up the step's assignments.
      const Node& node = graph[id];
      // A long sum is small too, and another kernel might take it in another order.
      const bool is_long_sum =
          node.op == Op::reduce && graph[node.inputs[0]].shape.size() > 16 * node.shape.size();
      kept_[id] = block == 0 || is_backward(id) || node.inputs.empty() || node.op == Op::custom ||
                  is_long_sum || (node.op == Op::elementwise && node.shape.size() == 1);
      if (block == 0) continue;
      const NodeId start = is_backward(id) ? starts.emplace(block, id).first->second : 0;
      for (const NodeId input : node.inputs) {
        if (site(input).recomputed == block) continue;
        kept_[input] = true;
        if (is_backward(input) && graph[input].op != Op::scan && input < start)
          gradients_[block] = std::max(gradients_[block], input);
      }
    }
  }

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!live_[id]) continue;
      const bool reads_replicas = is_backward(id) && gradients_.contains(site(id).recomputed);
      renamed_[id] = add(id, [&](NodeId input) {
        return reads_replicas && !kept_[input] ? replica(input) : renamed_[input];
      });
    }
    out_.graph.origins = graph_.origins;
    for (Output output : graph_.outputs)
      output.node = renamed_[output.node], out_.graph.outputs.push_back(output);
    return std::move(out_.graph);
  }

 private:
  const Site& site(NodeId id) const { return graph_.origins[graph_[id].origin]; }
  bool is_backward(NodeId id) const { return site(id).phase == Phase::backward; }

  NodeId add(NodeId id, const std::function<NodeId(NodeId)>& rename) {
    const Node& old = graph_[id];
    Node node{old.op, old.dtype, old.shape, old.inputs, old.attribute};
    for (NodeId& input : node.inputs) input = rename(input);
    out_.origin = old.origin;
    return out_.add(std::move(node));
  }

  NodeId replica(NodeId wanted) {
    std::set<NodeId, std::greater<>> missing;
    if (!replicas_.contains(wanted)) missing.insert(wanted);
    for (const NodeId id : missing) {
      for (const NodeId input : graph_[id].inputs) {
        if (!kept_[input] && !replicas_.contains(input)) missing.insert(input);
      }
    }
    const NodeId gradient = renamed_[gradients_.at(site(wanted).recomputed)];
    for (const NodeId id : std::views::reverse(missing))
      replicas_[id] = add(id, [&](NodeId input) {
        if (!kept_[input]) return replicas_.at(input);
        return graph_[id].op == Op::result ? renamed_[input] : after(renamed_[input], gradient);
      });
    return replicas_.at(wanted);
  }

  /// `x`, by way of a choice that needs an element of `gradient`. Weights stay as they are.
  NodeId after(NodeId x, NodeId gradient) {
    const Node& node = out_.graph[x];
    if (node.op == Op::constant || node.op == Op::iota || (node.op == Op::variable && is_real(node.dtype)))
      return x;
    Shape ones = node.shape;
    for (int axis = 0; axis < ones.rank(); ++axis) ones[axis] = 1;
    const NodeId element =
        out_.reshape(out_.slice(out_.reshape(gradient, {out_.graph[gradient].shape.size()}), {}, 1), ones);
    const NodeId either =
        out_.broadcast(out_.apply(Fn::equal, DType::boolean, {element, element}), node.shape);
    return out_.apply(Fn::where, node.dtype, {either, x, x});
  }

  const Graph& graph_;
  std::vector<bool> live_;
  /// The nodes that have no replica.
  std::vector<bool> kept_;
  /// For each block, the last gradient to reach it before its backward pass starts.
  std::map<int, NodeId> gradients_;
  std::vector<NodeId> renamed_;
  std::map<NodeId, NodeId> replicas_;
  Rewriter out_{true};
};

}  // namespace

Graph with_replicas(Graph graph) {
  const auto needs_one = [](const Site& site) {
    return site.recomputed != 0 && site.phase == Phase::backward;
  };
  return std::ranges::any_of(graph.origins, needs_one) ? Replicator(graph).run() : std::move(graph);
}

}  // namespace lamina::detail
