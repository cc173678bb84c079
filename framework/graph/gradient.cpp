#include "framework/graph/gradient.hpp"

#include <algorithm>

#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/traced_scan.hpp"

namespace lamina {

bool detail::follows_any(const Node& node, const std::vector<bool>& varies) {
  return node.backward && is_real(node.dtype) &&
         std::ranges::any_of(node.inputs, [&](NodeId in) { return varies[in]; });
}

void detail::propagate(GradientSums& sums, const std::vector<bool>& varies, const std::set<NodeId>* inside) {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  std::map<NodeId, std::map<ScanResult, GradientSum>> of_scans;
  const int outer = trace.origin();
  // A node's users come after it, so its sum is complete when its turn comes.
  for (auto& [id, sum] : sums) {
    const Node& node = graph[id];
    if (inside != nullptr && !inside->contains(id)) continue;
    Site site = graph.origins[node.origin];
    site.phase = Phase::backward;
    trace.enter(site);
    if (node.op == Op::scan) {
      add_scan_gradients(trace.value(id), of_scans[id], varies, sums);
      continue;
    }
    const Value upstream = *sum.total();
    if (const auto* result = std::get_if<ScanResult>(&node.attribute);
        result != nullptr && varies[node.inputs[0]]) {
      of_scans[node.inputs[0]][*result].add(upstream);
      sums.try_emplace(node.inputs[0]);
      continue;
    }
    for (int which = 0; node.backward && which < std::ssize(node.inputs); ++which) {
      const NodeId input = node.inputs[which];
      const Value part = varies[input] ? node.backward(upstream, trace.value(id), which) : Value();
      if (!Trace::is_set(part)) continue;
      if (part.shape() != graph[input].shape) {
        fail("gradient: an input of shape {} was given a gradient of shape {}", graph[input].shape,
             part.shape());
      }
      sums[input].add(cast(part, graph[input].dtype));
    }
  }
  trace.set_origin(outer);
}

std::vector<std::optional<Value>> detail::backpropagate(Value y, const std::vector<Value>& xs) {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  if (y.shape().size() != 1 || !is_real(y.dtype())) {
    fail("gradient: needs one real element to start from, but got {} of shape {}", y.dtype(), y.shape());
  }
  refuse_escaped({y});

  std::vector<bool> varies(graph.size());
  NodeId first = trace.id(y);
  for (const Value x : xs) {
    if (!is_real(x.dtype())) fail("gradient: a value of type {} has none", x.dtype());
    varies[trace.id(x)] = true;
    first = std::min(first, trace.id(x));
  }
  const NodeId last = trace.id(y);
  for (NodeId id = first; id <= last; ++id) varies[id] = varies[id] || follows_any(graph[id], varies);
  GradientSums sums;
  sums[last].add(full(y.shape(), 1, y.dtype()));
  propagate(sums, varies);

  std::vector<std::optional<Value>> found;
  found.reserve(xs.size());
  for (const Value x : xs) found.push_back(sums[trace.id(x)].total());
  return found;
}

bool detail::is_frozen(const Variable& variable) {
  Trace::current().read(variable);
  return VariableState::of(variable).frozen;
}

std::vector<Value> gradients(Value y, const std::vector<Value>& xs) {
  detail::refuse_escaped(xs);
  std::vector<Value> result;
  for (const std::optional<Value>& found : detail::backpropagate(y, xs)) {
    const Value x = xs[result.size()];
    result.push_back(found ? *found : full(x.shape(), 0, x.dtype()));
  }
  return result;
}

Value gradient(Value y, Value x) { return gradients(y, {x})[0]; }

}  // namespace lamina
