#include "framework/plan/running/nan_search.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

/// What the host needs to know about a node that leads to an output.
struct Suspect {
  NodeIds inputs = {};
  bool is_output = false;
  /// Its place among the delivered flags. A view has none, and holds a NaN only if an input does.
  std::optional<std::size_t> flag = std::nullopt;
  std::string place = {};
};
/// Latest first.
using Suspects = std::map<NodeId, Suspect, std::greater<>>;

/// A scan's values are in its results.
bool is_view(Op op) {
  return op == Op::broadcast || op == Op::reshape || op == Op::permute || op == Op::scan;
}

std::string place_of(const Node& node, const Site& site) {
  if (node.op == Op::argument) return fmt::format("argument {} of the step", node.as<Position>().index);
  const char* pass = site.phase == Phase::backward ? "backward" : "forward";
  if (site.layer == "data" || site.layer == "optimizer") return "the " + site.layer;
  if (site.layer == "loss") return fmt::format("the {} pass of the loss", pass);
  if (site.layer.empty()) return fmt::format("the {} pass, outside any named layer", pass);
  return fmt::format("the {} pass of layer \"{}\"", pass, site.layer);
}

/// Follows NaNs back from the outputs, so that one which `where` discarded is never blamed.
const Suspect* culprit_of(const Suspects& suspects, const std::vector<Tensor>& flags) {
  std::set<NodeId> reached;
  const Suspect* first = nullptr;
  for (const auto& [id, suspect] : suspects) {
    if (!suspect.is_output && !reached.contains(id)) continue;
    if (suspect.flag && flags[*suspect.flag].item() == 0) continue;
    if (suspect.flag) first = &suspect;
    reached.insert(suspect.inputs.begin(), suspect.inputs.end());
  }
  return first;
}

}  // namespace

void search_for_nan(const std::vector<Value>& results) {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  Suspects suspects;
  for (const Value result : results) suspects[trace.id(result)].is_output = true;
  std::vector<std::pair<Variable, Value>> assignments;
  for (const Variable& variable : graph.variables) {
    const Value last = variable;
    if (node_of(last).op == Op::variable) continue;
    assignments.emplace_back(variable, last);
    suspects[trace.id(last)].is_output = true;
  }

  std::vector<Value> flags;
  Value failed = full({}, 0, DType::i32);
  for (auto& [id, suspect] : suspects) {
    const Node& node = graph[id];
    // A variable may be a whole data set, so its reader is blamed.
    if (!is_real(node.dtype) || (node.op == Op::variable && !suspect.is_output)) continue;
    const std::optional<NodeId> decomposition = graph.decomposition(id);
    suspect.inputs = decomposition ? NodeIds{*decomposition} : node.inputs;
    for (const NodeId input : suspect.inputs) suspects.try_emplace(input);
    if (is_view(node.op) && !suspect.is_output) continue;
    suspect.place = place_of(node, graph.origins[node.origin]);
    suspect.flag = flags.size();
    const Value x = reshape(trace.value(id), {-1});
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself
    flags.push_back(amax(cast(x != x, DType::i32), 0));
    if (suspect.is_output) failed = maximum(failed, flags.back());
  }

  trace.discard_assignments();
  for (const auto& [variable, last] : assignments) variable.assign(where(failed == 0, last, variable));
  const auto report = [suspects, infeeds = trace.step.infeeds](const std::vector<Tensor>& found) {
    const Suspect* culprit = culprit_of(suspects, found);
    if (culprit == nullptr) return;
    for (const Infeed& infeed : infeeds) infeed.take_back();
    fail("a NaN first appeared in {}; the step changed nothing", culprit->place);
  };
  trace.step.outfeeds.push_back({report, flags});
}

}  // namespace lamina::detail
