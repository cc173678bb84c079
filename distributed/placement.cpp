#include "distributed/placement.hpp"

#include <algorithm>

namespace lamina::detail {
namespace {

bool is_linear(const Graph& graph, const Node& node) {
  if (node.dtype != DType::f32 && node.dtype != DType::f64) return false;
  if (node.is(Fn::cast)) return size_of(node.dtype) >= size_of(graph[node.inputs[0]].dtype);
  if (node.op == Op::reduce) return node.as<Reduction>().combine == Fn::add;
  return node.op == Op::reshape || node.op == Op::permute || node.op == Op::fold || node.is(Fn::add);
}

void follow_batches(const Graph& graph, const std::vector<bool>& live, std::vector<Placement>& places,
                    const Ranks& ranks);

/// The same samples in a tensor that has `axes` more in front.
std::optional<Sharding> shifted(std::optional<Sharding> sharding, int axes) {
  if (sharding) sharding->axis += axes;
  return sharding;
}

bool needs_exchange(const Graph& graph, const std::vector<bool>& live, const std::vector<Placement>& places) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Placement& place = places[id];
    if (place.summed || (place.split && !place.sharding)) return true;
    for (std::size_t which = 0; live[id] && which < graph[id].inputs.size(); ++which) {
      const Placement& input = places[graph[id].inputs[which]];
      if (input.scattered && (!place.split || place.split->inputs[which] != input.sharding)) return true;
    }
  }
  return false;
}

/// None if no input is divided, or if a turn mixes the samples. Every rank then runs all of it.
std::optional<Placement> placed_scan(const Node& node, const std::vector<Placement>& outer,
                                     const Ranks& ranks) {
  const ClosedScan& scan = *node.as<std::shared_ptr<const ClosedScan>>();
  const Graph& body = scan.body;
  const std::vector<bool> live = body.live();
  std::vector<std::optional<Sharding>> inputs;
  for (const NodeId input : node.inputs) inputs.push_back(outer[input].sharding);
  const auto divided = std::ranges::find_if(inputs, &std::optional<Sharding>::has_value);
  if (divided == inputs.end()) return std::nullopt;
  Placement place{.sharding = *divided};
  // A carry is divided once its next value is, which may divide another.
  for (bool changed = true; std::exchange(changed, false);) {
    place.body.assign(body.size(), {});
    for (NodeId id = 0; id < body.size(); ++id) {
      if (body[id].op != Op::variable && body[id].op != Op::argument) continue;
      const auto own = shifted(inputs[body[id].as<Position>().index], body[id].op == Op::argument ? -1 : 0);
      if (own && own->axis < 0) return std::nullopt;
      place.body[id] = {.sharding = own, .scattered = own.has_value()};
    }
    follow_batches(body, live, place.body, ranks);
    place.outputs.clear();
    for (const auto& [kind, id, index] : body.outputs) {
      const std::optional<Sharding> own = place.body[id].scattered ? place.body[id].sharding : std::nullopt;
      if (kind == Output::Kind::assignment && own && !inputs[index]) inputs[index] = own, changed = true;
      if (kind == Output::Kind::assignment && own && own != inputs[index]) return std::nullopt;
      place.outputs.push_back(kind == Output::Kind::assignment ? inputs[index] : own);
    }
  }
  if (needs_exchange(body, live, place.body) || (scan.stops && place.outputs.back())) return std::nullopt;
  place.split = Split{place.sharding.value(), place.sharding, inputs};
  return place;
}

Placement placed_result(const Node& node, const Graph& graph, const std::vector<Placement>& places) {
  const Placement& scan = places[node.inputs[0]];
  const int output = node.as<Position>().index - 1;
  const bool is_stacked = output >= graph[node.inputs[0]].as<std::shared_ptr<const ClosedScan>>()->carries;
  const std::optional<Sharding> own = shifted(scan.outputs[output], is_stacked ? 1 : 0);
  return own ? Placement{own, Split{*own, own, {scan.sharding}}, true} : Placement{};
}

void follow_batches(const Graph& graph, const std::vector<bool>& live, std::vector<Placement>& places,
                    const Ranks& ranks) {
  std::vector<int> readers(graph.size());
  for (const Output& output : graph.outputs) ++readers[output.node];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) readers[input] += live[id] ? 1 : 0;
  }

  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    Placement& place = places[id];
    if (node.op == Op::scan) place = placed_scan(node, places, ranks).value_or(Placement{});
    if (node.op == Op::result && !places[node.inputs[0]].body.empty())
      place = placed_result(node, graph, places);
    if (node.op == Op::scan || (node.op == Op::result && graph[node.inputs[0]].op == Op::scan)) continue;
    place.split = split_by_rank(graph, node, ranks);
    for (int which = 0; which < std::ssize(node.inputs) && !place.split; ++which) {
      const std::optional<Sharding>& sharding = places[node.inputs[which]].sharding;
      if (!sharding) continue;
      place.split = split_with(graph, node, which, *sharding);
      // What can't be divided is computed whole. If it still looks like a batch, its users are divided.
      const bool keeps_batch =
          sharding->axis == 0 && node.shape.rank() > 0 && node.shape[0] == graph[node.inputs[which]].shape[0];
      if (keeps_batch && node.op != Op::composite && node.op != Op::result)
        place.sharding = batch_sharding(node.shape, ranks);
    }
    if (place.split) {
      place.sharding = place.split->result;
      place.scattered = place.sharding.has_value();
      place.summed = !place.sharding && (node.op != Op::reduce || node.as<Reduction>().combine == Fn::add);
    } else if (!place.sharding && graph.origins[node.origin].phase == Phase::backward &&
               is_linear(graph, node)) {
      // A weight that is used many times still sends one gradient.
      for (const NodeId input : node.inputs) {
        if (places[input].summed && readers[input] == 1) place.summed = places[input].passed_on = true;
      }
    }
  }
}

}  // namespace

std::vector<Placement> place_nodes(const Graph& graph, const std::vector<bool>& live, const Trace& trace,
                                   const Ranks& ranks) {
  std::vector<Placement> places(graph.size());
  for (const auto& [value, only_own_rows] : trace.step.batches) {
    Placement& place = places[trace.id(value)];
    place.sharding = batch_sharding(graph[trace.id(value)].shape, ranks);
    place.scattered = place.scattered || (place.sharding && only_own_rows);
  }
  follow_batches(graph, live, places, ranks);
  return places;
}

}  // namespace lamina::detail
