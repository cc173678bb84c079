#include "framework/plan/cone.hpp"

#include <algorithm>

#include "framework/core/bytes.hpp"

namespace lamina::detail {
namespace {

/// What `use`, seen from an input of node `id`, is when seen from the node.
Use through(const Graph& graph, NodeId id, const Use& use) {
  const Node& node = graph[id];
  const bool reduces = node.op == Op::reduce;
  const bool realigned =
      reduces && use.broadcast_from != none && graph[use.broadcast_from].shape == node.shape;
  const bool same_for_all_terms = reduces && graph[use.node].shape.size() <= node.shape.size();
  return {use.node, same_for_all_terms ? use.copies : use.copies * fan_in(graph, node),
          realigned || (use.aligned && node.op == Op::reshape),
          use.aligned && node.op == Op::broadcast ? node.inputs[0] : none, fn::mix(use.route, id)};
}

Use merged(const Use& a, const Use& b) {
  const bool same = a.route == b.route || (a.aligned && b.aligned);
  return {a.node, same ? std::max(a.copies, b.copies) : a.copies + b.copies, a.aligned && b.aligned,
          a.broadcast_from == b.broadcast_from ? a.broadcast_from : none,
          same ? a.route : fn::mix(a.route, b.route)};
}

}  // namespace

std::int64_t fan_in(const Graph& graph, const Node& node) {
  if (node.op == Op::reduce) return graph[node.inputs[0]].shape.size() / node.shape.size();
  if (node.op != Op::fold) return 1;
  const auto& window = node.as<Window>();
  return window.dilation == 1 ? divide_up(window.kernel, window.stride) : window.kernel;
}

Cone cone_of(const Graph& graph, NodeId id, const std::vector<Cone>& cones, bool looped) {
  const Node& node = graph[id];
  const bool keeps_position = node.op == Op::elementwise || node.op == Op::copy || looped;
  Cone uses;
  std::size_t count = 0;
  for (const NodeId input : node.inputs) count += cones[input].size() + 1;
  uses.reserve(count);
  for (const NodeId input : node.inputs) {
    const std::size_t first = uses.size();
    uses.insert(uses.end(), cones[input].begin(), cones[input].end());
    uses.push_back({input});
    for (std::size_t at = first; at < uses.size() && !keeps_position; ++at) {
      uses[at] = through(graph, id, uses[at]);
      if (node.op == Op::concat) uses[at].route = fn::mix(uses[at].route, input);
    }
  }
  if (node.inputs.size() > 1)
    std::ranges::sort(uses, {}, [](const Use& use) { return std::pair(use.node, use.route); });
  std::size_t kept = 0;
  for (const Use& use : uses) {
    Use& own = kept > 0 && uses[kept - 1].node == use.node ? uses[kept - 1] = merged(uses[kept - 1], use)
                                                           : uses[kept++] = use;
    if (own.copies > 1 && graph[use.node].shape.size() == 1) own.copies = 1;
  }
  uses.resize(kept);
  return uses;
}

}  // namespace lamina::detail
