// The gradient of a scan is a scan in the other direction, whose body is the gradient of the first one's.

#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/graph/gradient.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/graph/traced_scan.hpp"

namespace lamina::detail {
namespace {

/// Gives a value once the backward scan has been made.
using Later = std::function<Value(Value scan)>;

/// The sum of `part` over all turns. One of up to `small` elements is stacked and summed afterwards.
Later sum_over_turns(ScanBuilder& builder, Value part, std::int64_t small) {
  const Trace& trace = Trace::current();
  const Node& node = node_of(part);
  const auto input = [&](int which) { return trace.value(node.inputs[which]); };
  if (node.op == Op::contract && node.as<Contraction>().result == Role::filter) {
    const Value x = input(0), g = input(1);
    builder.want(x), builder.want(g);
    return [=](Value scan) { return product_of_turns(node_of(part), {stacked(scan, x), stacked(scan, g)}); };
  }
  if (part.shape().size() <= small) {
    builder.want(part);
    return [=](Value scan) { return cast(sum(stacked(scan, part), 0), part.dtype()); };
  }
  if (node.is(Fn::add)) {
    const Later a = sum_over_turns(builder, input(0), small), b = sum_over_turns(builder, input(1), small);
    return [=](Value scan) {
      const Value first = a(scan);
      return first + b(scan);
    };
  }
  const Value zeros = full(part.shape(), 0, widened(part).dtype());
  const Value total = ScanBuilder::new_state(zeros);
  builder.carry(total, zeros, total + part);
  return [=](Value scan) { return cast(last_of(scan, total), part.dtype()); };
}

}  // namespace

void add_scan_gradients(Value scan, std::map<ScanResult, GradientSum>& upstreams,
                        const std::vector<bool>& outer_varies, GradientSums& sums) {
  const Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  const TracedScan& forward = scan_of(node_of(scan));
  if (forward.stop)
    fail("gradient: none passes through a scan that stops on a condition; use its option `count`");
  ScanBuilder builder({.turns = forward.turns,
                       .reverse = !forward.reverse,
                       .count = forward.count,
                       .forward = trace.id(scan)});

  std::vector<bool> varies(graph.size());
  std::int64_t largest = 0;
  const std::set<NodeId> outer(node_of(scan).inputs.begin(), node_of(scan).inputs.end());
  for (const NodeId id : outer) varies[id] = outer_varies[id];
  for (const auto& [entry, all] : forward.slices) {
    varies[entry] = outer_varies[all];
    largest = std::max(largest, graph[entry].shape.size());
  }
  GradientSums inner;
  std::map<NodeId, Value> states;
  for (const auto& [state, carry] : forward.carries) {
    if (!is_real(graph[state].dtype)) continue;
    varies[state] = true;
    largest = std::max(largest, graph[state].shape.size());
    inner[carry.next].add(states[state] = ScanBuilder::new_state(trace.value(state)));
  }
  for (const NodeId id : forward.body) varies[id] = follows_any(graph[id], varies);
  for (auto& [result, upstream] : upstreams) {
    if (result.stacked) inner[result.node].add(builder.slice(*upstream.total()));
  }
  propagate(inner, varies, &forward.body);

  std::vector<std::pair<NodeId, Later>> parts;
  for (const auto& [state, own] : states) {
    const auto or_zeros = [own = own](const std::optional<Value>& x) {
      return x ? *x : full(own.shape(), 0, own.dtype());
    };
    builder.carry(own, or_zeros(upstreams[{state, false}].total()), or_zeros(inner[state].total()));
    parts.emplace_back(forward.carries.at(state).initial,
                       [own = own](Value backward) { return last_of(backward, own); });
  }
  for (auto& [id, sum] : inner) {
    const std::optional<Value> part = sum.total();
    if (!part || !varies[id]) continue;
    if (forward.slices.contains(id)) {
      builder.want(*part);
      parts.emplace_back(forward.slices.at(id), [=](Value backward) { return stacked(backward, *part); });
    } else if (!forward.has(id)) {
      // A cell's gates are a few times its state.
      parts.emplace_back(id, sum_over_turns(builder, *part, 4 * largest));
    }
  }
  const Value backward = builder.finish();
  for (const auto& [id, part] : parts) {
    if (outer_varies[id]) sums[id].add(part(backward));
  }
}

}  // namespace lamina::detail
