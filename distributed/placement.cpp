#include "distributed/placement.hpp"

namespace lamina::detail {
namespace {

bool is_linear(const Graph& graph, const Node& node) {
  if (node.dtype != DType::f32 && node.dtype != DType::f64) return false;
  if (node.is(Fn::cast)) return size_of(node.dtype) >= size_of(graph[node.inputs[0]].dtype);
  if (node.op == Op::reduce) return node.as<Reduction>().combine == Fn::add;
  return node.op == Op::reshape || node.op == Op::permute || node.op == Op::fold || node.is(Fn::add);
}

}  // namespace

std::vector<Placement> place_nodes(const Graph& graph, const std::vector<bool>& live, const Trace& trace,
                                   const Ranks& ranks) {
  std::vector<int> readers(graph.size());
  for (const Output& output : graph.outputs) ++readers[output.node];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) readers[input] += live[id] ? 1 : 0;
  }
  std::vector<Placement> places(graph.size());
  for (const auto& [value, only_own_rows] : trace.step.batches) {
    Placement& place = places[trace.id(value)];
    place.sharding = batch_sharding(graph[trace.id(value)].shape, ranks);
    place.scattered = place.scattered || (place.sharding && only_own_rows);
  }

  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    Placement& place = places[id];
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
  return places;
}

}  // namespace lamina::detail
