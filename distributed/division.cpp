#include "distributed/division.hpp"

#include <algorithm>

#include "distributed/placement.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

/// Traces a graph again, as one rank. Which sums it asks for, and in what order, never depends on the rank.
class Divider {
 public:
  Divider(const Graph& graph, std::vector<Placement> places, const Ranks& ranks, Buckets& buckets)
      : graph_(&graph), places_(std::move(places)), ranks_(&ranks), buckets_(&buckets) {
    for (const Site& origin : graph.origins) trace_.enter(origin);
  }

  /// An output is whole unless `divided` has a sharding for it.
  Graph run(const std::vector<bool>& live, const std::vector<std::optional<Sharding>>& divided) {
    // In the order of the trace, so that gradients fill the buckets as the backward pass gives them.
    for (NodeId id = 0; id < graph_->size(); ++id) {
      const Placement& place = places_[id];
      if (!live[id]) continue;
      if (!place.body.empty()) {
        wholes_[id] = parts_[{id, place.sharding.value()}] = divided_scan(id);
      } else if (place.split && place.sharding) {
        parts_[{id, *place.sharding}] = computed(id, *place.split);
      } else if (place.passed_on) {
        terms_[id] = term(id);
      } else if (place.summed) {
        tickets_.emplace(id, buckets_->add(term(id)));
      } else if (place.split) {
        tickets_.emplace(id, buckets_->add(row_of_extremes(id, *place.split)));
      }
    }
    std::vector<Output> outputs = graph_->outputs;
    for (std::size_t at = 0; at < outputs.size(); ++at) {
      const std::optional<Sharding> sharding = at < divided.size() ? divided[at] : std::nullopt;
      outputs[at].node = trace_.id(sharding ? part(outputs[at].node, *sharding) : whole(outputs[at].node));
    }
    Graph result = trace_.finish({});
    result.variables = graph_->variables;
    result.outputs = outputs;
    result.checks = graph_->checks;
    return result;
  }

 private:
  const Node& node(NodeId id) const { return (*graph_)[id]; }
  bool has_samples(const Sharding& sharding) const { return ranks_->shard_of(sharding.samples).count > 0; }

  Value add(NodeId id, const Node& own, const std::vector<Value>& inputs) {
    trace_.set_origin(node(id).origin);
    return trace_.add({own.op, own.dtype, own.shape, {}, own.attribute}, inputs);
  }

  std::vector<Value> inputs_of(NodeId id, const Split& split) {
    std::vector<Value> inputs;
    for (const std::optional<Sharding>& sharding : split.inputs) {
      const NodeId input = node(id).inputs[inputs.size()];
      inputs.push_back(sharding ? part(input, *sharding) : whole(input));
    }
    return inputs;
  }

  Value computed(NodeId id, const Split& split) {
    const std::vector<Value> inputs = inputs_of(id, split);
    std::vector<Shape> shapes(inputs.size());
    std::ranges::transform(inputs, shapes.begin(), &Value::shape);
    return add(id, node_of_part(node(id), split, shapes, *ranks_), inputs);
  }

  Value divided_scan(NodeId id) {
    const Placement& place = places_[id];
    ClosedScan scan = *node(id).as<std::shared_ptr<const ClosedScan>>();
    scan.body = Divider(scan.body, place.body, *ranks_, *buckets_).run_body(place.outputs);
    return add(id, {Op::scan, node(id).dtype, {}, {}, std::make_shared<const ClosedScan>(std::move(scan))},
               inputs_of(id, place.split.value()));
  }

  /// Its inputs come as parts.
  Graph run_body(const std::vector<std::optional<Sharding>>& outputs) {
    for (NodeId id = 0; id < graph_->size(); ++id) {
      const std::optional<Sharding>& sharding = places_[id].sharding;
      if (!sharding || !node(id).inputs.empty()) continue;
      Node own = node(id);
      own.shape = shape_of_part(own.shape, *sharding, *ranks_);
      parts_[{id, *sharding}] = add(id, own, {});
    }
    return run(graph_->live(), outputs);
  }

  Value term(NodeId id) {
    if (const std::optional<Split>& split = places_[id].split)
      return or_zero(has_samples(split->along), computed(id, *split));
    std::vector<Value> inputs;
    for (const NodeId input : node(id).inputs)
      inputs.push_back(places_[input].passed_on ? terms_.at(input) : or_zero(ranks_->own == 0, whole(input)));
    return add(id, node(id), inputs);
  }

  /// Each rank's maximum or minimum travels in a row of its own, since MPI and NCCL may drop a NaN.
  Value row_of_extremes(NodeId id, const Split& split) {
    const std::int64_t rows = std::min<std::int64_t>(ranks_->count, split.along.samples);
    const Value own = reshape(computed(id, split), {1, -1});
    if (ranks_->own >= rows) return full({rows, own.shape()[1]}, 0, own.dtype());
    return pad(own, 0, ranks_->own, rows - 1 - ranks_->own);
  }

  Value whole(NodeId id) {
    if (const auto known = wholes_.find(id); known != wholes_.end()) return known->second;
    const Placement& place = places_[id];
    Value value;
    if (place.summed) {
      value = cast(buckets_->total(tickets_.at(id)), node(id).dtype);
    } else if (place.scattered) {
      value = buckets_->total(buckets_->add(
          among_zeros(part(id, place.sharding.value()), node(id).shape, place.sharding.value())));
    } else if (place.split) {
      value = reshape(reduce(node(id).as<Reduction>().combine, buckets_->total(tickets_.at(id)), 0),
                      node(id).shape);
    } else {
      std::vector<Value> inputs;
      for (const NodeId input : node(id).inputs) inputs.push_back(whole(input));
      value = add(id, node(id), inputs);
    }
    return wholes_[id] = value;
  }

  Value part(NodeId id, const Sharding& sharding) {
    if (const auto known = parts_.find({id, sharding}); known != parts_.end()) return known->second;
    const Placement& place = places_[id];
    const bool travels = place.scattered || place.summed || place.split;
    // Of what every rank could compute, such as dropout's numbers, each computes only the part that it needs.
    const std::optional<Split> split =
        travels ? std::nullopt : split_with(*graph_, node(id), the_result, sharding);
    if (split) return parts_[{id, sharding}] = computed(id, *split);
    const bool is_at_hand = place.scattered && place.sharding == sharding;
    return parts_[{id, sharding}] = own_part(is_at_hand ? add(id, node(id), {}) : whole(id), sharding);
  }

  static Value or_zero(bool counts, Value x) { return counts ? x : full(x.shape(), 0, x.dtype()); }

  /// `x` with its `samples` at the front of an axis, and that axis.
  static std::pair<Value, int> exposed(Value x, const Sharding& sharding, std::int64_t samples) {
    if (sharding.outer == 1) return {x, sharding.axis};
    std::int64_t outer = sharding.outer;
    for (int axis = 0; axis < sharding.axis; ++axis) outer *= x.shape()[axis];
    return {reshape(x, {outer, samples, -1}), 1};
  }

  Value own_part(Value all, const Sharding& sharding) const {
    const auto [first, count] = computed_shard(sharding, *ranks_);
    const auto [x, axis] = exposed(all, sharding, sharding.samples);
    const std::int64_t each = x.shape()[axis] / sharding.samples;
    return reshape(slice(x, axis, first * each, (first + count) * each),
                   shape_of_part(all.shape(), sharding, *ranks_));
  }

  /// Summed over the ranks, these give the whole.
  Value among_zeros(Value own, const Shape& shape, const Sharding& sharding) const {
    const auto [first, count] = computed_shard(sharding, *ranks_);
    const auto [x, axis] = exposed(own, sharding, count);
    const std::int64_t each = x.shape()[axis] / count;
    return or_zero(has_samples(sharding),
                   reshape(pad(x, axis, first * each, (sharding.samples - first - count) * each), shape));
  }

  const Graph* graph_;
  std::vector<Placement> places_;
  const Ranks* ranks_;
  Buckets* buckets_;
  Trace trace_;
  std::map<NodeId, Value> wholes_;
  std::map<std::pair<NodeId, Sharding>, Value> parts_;
  std::map<NodeId, Value> terms_;
  std::map<NodeId, Buckets::Ticket> tickets_;
};

}  // namespace

Graph divided(const Graph& graph, const Trace& trace, const Ranks& ranks, Buckets buckets) {
  const std::vector<bool> live = graph.live();
  return Divider(graph, place_nodes(graph, live, trace, ranks), ranks, buckets).run(live, {});
}

}  // namespace lamina::detail
