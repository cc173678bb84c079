#include "framework/graph/traced_scan.hpp"

#include <algorithm>
#include <ranges>
#include <span>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

/// Gradients pass through a scan by `scan_gradients`, but only through nodes that have some rule.
Value no_rule(Value /*upstream*/, Value /*result*/, int /*which*/) { return {}; }

Value result_of(Value scan, Value x, bool is_stacked, const Shape& shape) {
  Trace& trace = Trace::current();
  return trace.add({Op::result, x.dtype(), shape, {}, ScanResult{trace.id(x), is_stacked}, no_rule}, {scan});
}

bool only_converts(const Node& node) { return node.op == Op::reshape || node.is(Fn::cast); }

/// Such a node, applied to all turns of its input at once.
Value for_all_turns(const Node& node, Value all) {
  if (node.op == Op::reshape) return reshape(all, node.shape.inserted(0, all.shape()[0]));
  return node.backward ? cast(all, node.dtype) : detach(cast(all, node.dtype));
}

/// A backward pass keeps these from the forward pass, and computes the rest again.
bool is_worth_keeping(const Node& node, const Site& site, const Site& scan) {
  if (site.recomputed != scan.recomputed) return node.op == Op::custom;
  return node.op == Op::contract || node.op == Op::matmul || node.op == Op::sort || node.op == Op::custom;
}

}  // namespace

std::optional<Value> forward_owner(const TracedScan& scan, NodeId x) {
  if (!scan.forward) return std::nullopt;
  const Value forward = Trace::current().value(*scan.forward);
  const TracedScan& earlier = scan_of(node_of(forward));
  return earlier.has(x) ? forward : forward_owner(earlier, x);
}

ScanBuilder::ScanBuilder(TracedScan scan) : scan_(std::move(scan)), first_(Trace::current().graph().size()) {
  const Trace& trace = Trace::current();
  for (const TracedScan* earlier = &scan_; earlier->forward;) {
    earlier = &scan_of(trace.graph()[*earlier->forward]);
    if (!earlier->carries.empty()) first_ = std::min(first_, earlier->carries.begin()->first);
    if (!earlier->slices.empty()) first_ = std::min(first_, earlier->slices.begin()->first);
  }
  for (const Outfeed& outfeed : trace.step.outfeeds) outfeeds_.push_back(outfeed.values.size());
}

Value ScanBuilder::new_state(Value like) {
  return Trace::current().add({Op::turn, like.dtype(), like.shape()});
}

void ScanBuilder::carry(Value state, Value initial, Value next) {
  const Trace& trace = Trace::current();
  scan_.carries[trace.id(state)] = {trace.id(initial), trace.id(next)};
  want(next);
}

Value ScanBuilder::slice(Value all) {
  Trace& trace = Trace::current();
  const Value entry = trace.add({Op::turn, all.dtype(), all.shape().erased(0)});
  scan_.slices[trace.id(entry)] = trace.id(all);
  return entry;
}

std::set<NodeId> ScanBuilder::find_body() {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  std::set<NodeId, std::greater<>> reached(wanted_.begin(), wanted_.end());
  scan_.body.clear();
  for (const NodeId id : reached) {
    if (id < first_ || scan_.has(id)) continue;
    const std::optional<Value> owner = forward_owner(scan_, id);
    if (owner && (is_worth_keeping(graph[id], graph.origins[graph[id].origin], trace.site()) ||
                  !scan_of(node_of(*owner)).body.contains(id))) {
      scan_.slices[id] = trace.id(stacked(*owner, trace.value(id)));
    } else {
      reached.insert(graph[id].inputs.begin(), graph[id].inputs.end());
    }
  }
  std::set<NodeId> invariants(wanted_.begin(), wanted_.end());
  const auto varies = [&](NodeId id) { return scan_.has(id); };
  for (const NodeId id : std::views::reverse(reached)) {
    if (varies(id) || std::ranges::none_of(graph[id].inputs, varies)) continue;
    scan_.body.insert(id);
    invariants.insert(graph[id].inputs.begin(), graph[id].inputs.end());
  }
  std::erase_if(invariants, varies);
  return invariants;
}

// A product of an input's entry and a fixed filter runs before the loop, for all turns at once.
void ScanBuilder::hoist_products() {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  const std::function<std::optional<Value>(NodeId)> ahead = [&](NodeId id) -> std::optional<Value> {
    if (scan_.slices.contains(id)) return trace.value(scan_.slices.at(id));
    const std::optional<Value> all = only_converts(graph[id]) ? ahead(graph[id].inputs[0]) : std::nullopt;
    return all ? for_all_turns(graph[id], *all) : all;
  };
  const int outer = trace.origin();
  for (const NodeId id : scan_.body) {
    const Node& node = graph[id];
    if (node.op != Op::contract || node.as<Contraction>().result == Role::filter) continue;
    const int filter = node.as<Contraction>().operand(0) == Role::filter ? 0 : 1;
    if (scan_.has(node.inputs[filter])) continue;
    trace.set_origin(node.origin);
    const std::optional<Value> data = ahead(node.inputs[1 - filter]);
    if (!data) continue;
    std::array operands{*data, *data};
    operands.at(filter) = trace.value(node.inputs[filter]);
    scan_.slices[id] = trace.id(product_of_turns(node, operands));
  }
  trace.set_origin(outer);
}

Value ScanBuilder::finish(std::optional<Value> stop) {
  Trace& trace = Trace::current();
  if (stop) scan_.stop = trace.id(*stop), want(*stop);
  // What the body taps is delivered for all turns together.
  std::vector<Value*> tapped;
  outfeeds_.resize(trace.step.outfeeds.size());
  for (std::size_t at = 0; at < outfeeds_.size(); ++at) {
    for (Value& x : std::span(trace.step.outfeeds[at].values).subspan(outfeeds_[at]))
      want(*tapped.emplace_back(&x));
  }
  // Entries that get no turn may hold anything, so they must not be multiplied.
  if (!scan_.is_dynamic()) find_body(), hoist_products();

  Node node{Op::scan, DType::f32, {}, {}, {}, no_rule};
  for (const NodeId id : find_body()) node.inputs.push_back(id);
  for (const auto& [state, carry] : scan_.carries) node.inputs.push_back(carry.initial);
  for (const auto& [entry, all] : scan_.slices) node.inputs.push_back(all);
  if (scan_.count) node.inputs.push_back(*scan_.count);
  node.attribute = std::make_shared<const TracedScan>(std::move(scan_));
  const Value scan = trace.add(node);
  for (Value* x : tapped) *x = stacked(scan, *x);
  return scan;
}

Value stacked(Value scan, Value x) {
  const Trace& trace = Trace::current();
  const TracedScan& traced = scan_of(node_of(scan));
  const NodeId id = trace.id(x);
  const Shape shape = x.shape().inserted(0, traced.turns);
  if (const std::optional<Value> owner = forward_owner(traced, id)) return stacked(*owner, x);
  if (!traced.is_dynamic() && traced.slices.contains(id)) return trace.value(traced.slices.at(id));
  if (!traced.is_dynamic() && !traced.has(id)) return broadcast_to(x, shape);
  if (const Node& node = node_of(x); traced.body.contains(id) && only_converts(node)) {
    const Value source = trace.value(node.inputs[0]);
    if (size_of(source.dtype()) <= size_of(node.dtype)) return for_all_turns(node, stacked(scan, source));
  }
  return result_of(scan, x, true, shape);
}

Value last_of(Value scan, Value state) { return result_of(scan, state, false, state.shape()); }

void refuse_escaped(const std::vector<Value>& values) {
  const Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  // A gradient's rule may use the values of the scan that it goes back through.
  if (trace.site().phase == Phase::backward) return;
  std::vector<bool> escaped(graph.size());
  NodeId first = graph.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::scan) continue;
    const TracedScan& scan = scan_of(graph[id]);
    for (const auto& [state, carry] : scan.carries) escaped[state] = true, first = std::min(first, state);
    for (const auto& [entry, all] : scan.slices) escaped[entry] = true, first = std::min(first, entry);
  }
  const auto is_escaped = [&](NodeId id) -> bool { return escaped[id]; };
  for (NodeId id = first; id < graph.size(); ++id) {
    if (graph[id].op != Op::scan && std::ranges::any_of(graph[id].inputs, is_escaped)) escaped[id] = true;
  }
  for (const Value value : values) {
    if (escaped[trace.id(value)]) fail("{}", escaped_value);
  }
}

}  // namespace lamina::detail
