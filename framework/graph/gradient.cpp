#include "framework/graph/gradient.hpp"

#include <algorithm>

#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"

namespace lamina {

std::vector<std::optional<Value>> detail::backpropagate(Value y, const std::vector<Value>& xs) {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  if (y.shape().size() != 1 || !is_real(y.dtype())) {
    fail("gradient: needs one real element to start from, but got {} of shape {}", y.dtype(), y.shape());
  }

  std::vector<bool> varies(graph.size());
  for (const Value x : xs) {
    if (!is_real(x.dtype())) fail("gradient: a value of type {} has none", x.dtype());
    varies[trace.id(x)] = true;
  }
  const NodeId last = trace.id(y);
  for (NodeId id = 0; id <= last; ++id) {
    const Node& node = graph[id];
    if (node.backward && is_real(node.dtype) &&
        std::ranges::any_of(node.inputs, [&](NodeId in) { return varies[in]; })) {
      varies[id] = true;
    }
  }

  std::vector<std::optional<Value>> sums(varies.size());
  sums[last] = full(y.shape(), 1, y.dtype());
  const int outer = trace.origin();
  for (NodeId id = last; id >= 0; --id) {
    const Node& node = graph[id];
    const std::optional<Value> upstream = sums[id];
    if (!upstream || !node.backward) continue;
    trace.enter(graph.origins[node.origin] + "'");
    for (int which = 0; which < std::ssize(node.inputs); ++which) {
      const NodeId input = node.inputs[which];
      if (!varies[input]) continue;
      const Value part = cast(node.backward(*upstream, trace.value(id), which), graph[input].dtype);
      if (part.shape() != graph[input].shape) {
        fail("gradient: an input of shape {} was given a gradient of shape {}", graph[input].shape,
             part.shape());
      }
      std::optional<Value>& sum = sums[input];
      sum = sum ? *sum + part : part;
    }
  }
  trace.set_origin(outer);

  std::vector<std::optional<Value>> found;
  found.reserve(xs.size());
  for (const Value x : xs) found.push_back(sums[trace.id(x)]);
  return found;
}

bool detail::is_frozen(const Variable& variable) {
  Trace::current().read(variable);
  return VariableState::of(variable).frozen;
}

std::vector<Value> gradients(Value y, const std::vector<Value>& xs) {
  std::vector<Value> result;
  for (const std::optional<Value>& found : detail::backpropagate(y, xs)) {
    const Value x = xs[result.size()];
    result.push_back(found ? *found : full(x.shape(), 0, x.dtype()));
  }
  return result;
}

Value gradient(Value y, Value x) { return gradients(y, {x})[0]; }

}  // namespace lamina
