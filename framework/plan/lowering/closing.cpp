#include "framework/plan/lowering/closing.hpp"

#include <algorithm>
#include <ranges>

#include "framework/core/fail.hpp"
#include "framework/graph/traced_scan.hpp"
#include "framework/plan/lowering/rewriter.hpp"

namespace lamina::detail {
namespace {

/// Latest first.
using Nodes = std::map<NodeId, Node, std::greater<>>;

void close_scan(const Graph& graph, NodeId id, const std::vector<NodeId>& results, Nodes& nodes);

/// Copies of the nodes that `roots` need, down to the leaves. The scans among them are closed.
Nodes needed_by(const Graph& graph, const std::vector<NodeId>& roots,
                const std::function<bool(NodeId)>& is_leaf) {
  Nodes nodes;
  const auto reach = [&](NodeId id) {
    const Node& old = graph[id];
    if (!nodes.contains(id))
      nodes[id] = {old.op, old.dtype, old.shape, old.inputs, old.attribute, {}, false, old.origin};
  };
  std::ranges::for_each(roots, reach);
  std::map<NodeId, std::vector<NodeId>> results;
  for (const auto& [id, node] : nodes) {
    if (is_leaf(id)) continue;
    if (node.op == Op::turn) fail("{}", escaped_value);
    if (std::holds_alternative<ScanResult>(node.attribute)) results[node.inputs[0]].push_back(id);
    if (node.op == Op::scan) close_scan(graph, id, results[id], nodes);
    std::ranges::for_each(node.inputs, reach);
  }
  return nodes;
}

class Closer {
 public:
  Closer(const Graph& graph, const TracedScan& scan) : graph_(graph), scan_(scan) {}

  /// Returns the scan's inputs, and gives each of `results` its position.
  NodeIds run(ClosedScan& closed, std::map<ScanResult, int>& results) {
    const Nodes nodes = find_needed(results);
    // A product that rounds a carry would need a kernel for that in each turn, so the rounded one is carried
    // too.
    for (const auto& [id, node] : nodes) {
      const bool rounds = node.is(Fn::cast) && is_half(node.dtype) && scan_.carries.contains(node.inputs[0]);
      if (scan_.carries.contains(id) || (rounds && !is_leaf(id))) carries_[id] = rounds ? node.inputs[0] : id;
    }
    for (const auto& [id, state] : carries_) add_input(id, Op::variable, scan_.carries.at(state).initial);
    closed.carries = std::ssize(inputs_);
    for (const auto& [id, node] : nodes) {
      if (is_leaf(id) && !scan_.has(id)) add_input(id, Op::variable, id);
    }
    closed.invariants = std::ssize(inputs_) - closed.carries;
    for (const auto& [entry, all] : scan_.slices) {
      if (nodes.contains(entry)) add_input(entry, Op::argument, all), ++closed.sliced;
    }
    if (scan_.count) inputs_.push_back(*scan_.count);
    for (auto [id, node] : std::views::reverse(nodes)) {
      if (renamed_.contains(id)) continue;
      for (NodeId& input : node.inputs) input = renamed_.at(input);
      body_.origin = node.origin;
      renamed_[id] = body_.add(std::move(node));
    }
    add_outputs(closed, results);
    body_.graph.origins = graph_.origins;
    closed.body = std::move(body_.graph);
    return inputs_;
  }

 private:
  /// An invariant that costs nothing is computed in the body, rather than stored.
  bool is_leaf(NodeId id) const {
    const Node& node = graph_[id];
    if (scan_.has(id)) return !scan_.body.contains(id);
    return node.op != Op::constant && node.op != Op::iota && node.op != Op::broadcast &&
           node.op != Op::reshape && node.op != Op::permute && !node.is(Fn::cast);
  }

  Nodes find_needed(const std::map<ScanResult, int>& results) const {
    std::vector<NodeId> roots;
    roots.reserve(results.size() + 1);
    for (const auto& [result, position] : results) roots.push_back(result.node);
    if (scan_.stop) roots.push_back(*scan_.stop);
    while (true) {
      Nodes nodes = needed_by(graph_, roots, [&](NodeId id) { return is_leaf(id); });
      const std::size_t known = roots.size();
      for (const auto& [state, carry] : scan_.carries) {
        if (nodes.contains(state) && !nodes.contains(carry.next)) roots.push_back(carry.next);
      }
      if (roots.size() == known) return nodes;
    }
  }

  void add_input(NodeId id, Op op, NodeId outer) {
    body_.origin = graph_[id].origin;
    renamed_[id] =
        body_.add({op, graph_[id].dtype, graph_[id].shape, {}, Position{static_cast<int>(inputs_.size())}});
    inputs_.push_back(outer);
  }

  void add_outputs(ClosedScan& closed, std::map<ScanResult, int>& results) {
    std::vector<Output>& outputs = body_.graph.outputs;
    for (const auto& [id, state] : carries_) {
      const int index = static_cast<int>(outputs.size());
      const NodeId next = renamed_.at(scan_.carries.at(state).next);
      body_.origin = body_.graph[next].origin;
      outputs.push_back({Output::Kind::assignment, body_.cast(next, graph_[id].dtype), index});
      if (results.contains({id, false})) results[{id, false}] = 1 + index;
    }
    // Results that turn out equal are stacked once.
    std::map<NodeId, int> stacked;
    for (auto& [result, position] : results) {
      if (!result.stacked) continue;
      const auto [entry, is_new] = stacked.emplace(renamed_.at(result.node), closed.stacked);
      if (is_new) outputs.push_back({Output::Kind::result, entry->first, closed.stacked++});
      position = 1 + closed.carries + entry->second;
    }
    if (scan_.stop) outputs.push_back({Output::Kind::result, renamed_.at(*scan_.stop), closed.stacked});
  }

  const Graph& graph_;
  const TracedScan& scan_;
  /// For each node that is carried, the state that it holds.
  std::map<NodeId, NodeId> carries_;
  NodeIds inputs_;
  std::map<NodeId, NodeId> renamed_;
  Rewriter body_{true};
};

void close_scan(const Graph& graph, NodeId id, const std::vector<NodeId>& results, Nodes& nodes) {
  const TracedScan& scan = scan_of(graph[id]);
  std::map<ScanResult, int> positions;
  for (const NodeId result : results) positions.try_emplace(graph[result].as<ScanResult>());
  ClosedScan closed{.body = {},
                    .turns = scan.turns,
                    .reverse = scan.reverse,
                    .is_counted = scan.count.has_value(),
                    .stops = scan.stop.has_value()};
  nodes.at(id).inputs = Closer(graph, scan).run(closed, positions);
  nodes.at(id).attribute = std::make_shared<const ClosedScan>(std::move(closed));
  for (const NodeId result : results)
    nodes.at(result).attribute = Position{positions.at(graph[result].as<ScanResult>())};
}

}  // namespace

void close_scans(Graph& graph) {
  const std::vector<bool> live = graph.live();
  bool is_open = false;
  for (NodeId id = 0; id < graph.size(); ++id)
    is_open |=
        live[id] && (graph[id].op == Op::turn || std::holds_alternative<ScanResult>(graph[id].attribute));
  if (!is_open) return;
  std::vector<NodeId> roots(graph.outputs.size());
  std::ranges::transform(graph.outputs, roots.begin(), &Output::node);
  for (auto& [id, node] : needed_by(graph, roots, [](NodeId) { return false; })) graph[id] = std::move(node);
}

}  // namespace lamina::detail
