// A scan is a call whose configuration holds the plan of its body.

#include <algorithm>

#include "framework/plan/passes.hpp"

namespace lamina::detail {

bool Lowering::is_invariant(NodeId x) {
  if (!first_invariant_) return false;
  while (std::ssize(invariant_) <= x) {
    const Node& node = graph[static_cast<NodeId>(invariant_.size())];
    const bool from_invariants =
        std::ranges::all_of(node.inputs, [&](NodeId input) { return invariant_[input]; });
    invariant_.push_back(node.op == Op::variable
                             ? node.as<Position>().index >= *first_invariant_
                             : from_invariants && node.op != Op::argument && node.op != Op::call &&
                                   !out_.parts.contains(static_cast<NodeId>(invariant_.size())));
  }
  return invariant_[x];
}

NodeId Lowering::scan(const Node& node) {
  const ClosedScan& scan = *node.as<std::shared_ptr<const ClosedScan>>();
  auto plan = std::make_shared<ScanPlan>(
      ScanPlan{.turns = scan.turns, .reverse = scan.reverse, .carries = scan.carries});
  NodeIds operands;
  for (const NodeId input : node.inputs) {
    const int index = std::ssize(operands);
    operands.push_back(in_memory(
        index < scan.carries ? cast(input, scan.body[scan.body.outputs[index].node].dtype) : input));
  }
  if (scan.is_counted) plan->count = std::ssize(operands) - 1;
  for (const Output& output : std::span(scan.body.outputs).first(scan.carries + scan.stacked)) {
    const Node& each = scan.body[output.node];
    plan->results.push_back({Slot::Kind::scratch, 0, each.dtype,
                             each.shape.size() * (output.kind == Output::Kind::result ? scan.turns : 1)});
  }

  Lowering inner(target_, options);
  inner.first_invariant_ = scan.carries;
  Lowered body = inner.run(scan.body);
  // What kernels want of the invariants, such as a rounded or packed filter, is stored before the first turn.
  std::map<NodeId, NodeId> outer;
  for (NodeId id = 0; id < body.graph.size(); ++id) {
    if (!inner.invariant_[id]) continue;
    Node own = body.graph[id];
    for (NodeId& input : own.inputs) input = outer.at(input);
    outer[id] = own.op == Op::variable ? node.inputs[own.as<Position>().index]
                : own.op == Op::copy   ? own.inputs[0]
                                       : add(own);
    if (own.op == Op::variable || !body.layouts.contains(id) ||
        std::ranges::count(body.graph.outputs, id, &Output::node) > 0)
      continue;
    body.graph[id] = {Op::variable, own.dtype, own.shape, {}, Position{static_cast<int>(operands.size())}};
    operands.push_back(in_memory(outer[id], body.layouts.at(id)));
  }
  plan->body = plan_of(body, target_, options);
  return call({.name = "scan",
               .workspace_bytes = std::max<std::int64_t>(1, plan->body.arena_bytes),
               .flops = graph.flops(node),
               .later_results = plan->results,
               .scan = plan},
              operands, node.dtype, node.shape);
}

std::vector<std::byte*> ScanPlan::addresses(const Call& call, std::span<std::byte* const> outer) const {
  const auto address = [&](const Slot& slot) {
    if (slot.kind == Slot::Kind::variable)
      return outer[slot.index < carries ? call.results[1 + slot.index] : call.operands[slot.index]];
    return slot.home != nullptr ? slot.home : outer[call.workspace] + slot.offset;
  };
  std::vector<std::byte*> all;
  all.reserve(body.slots.size());
  for (const Slot& slot : body.slots)
    all.push_back(address(slot.alias != none ? body.slots[slot.alias] : slot));
  return all;
}

std::vector<ScanPlan::Move> ScanPlan::moves(const Call& call) const {
  std::vector<Move> all;
  for (SlotId id = 0; id < std::ssize(body.slots); ++id) {
    const Slot& slot = body.slots[id];
    if (slot.kind == Slot::Kind::argument) all.push_back({id, call.operands[slot.index], slot.bytes(), true});
    if (slot.kind == Slot::Kind::result && id != stop())
      all.push_back({id, call.results[1 + carries + slot.index], slot.bytes(), false});
  }
  return all;
}

SlotId ScanPlan::stop() const {
  const auto found = std::ranges::find_if(body.slots, [&](const Slot& slot) {
    return slot.kind == Slot::Kind::result && carries + slot.index == std::ssize(results);
  });
  return found == body.slots.end() ? none : static_cast<SlotId>(found - body.slots.begin());
}

}  // namespace lamina::detail
