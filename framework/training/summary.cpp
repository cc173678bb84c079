#include <lamina/training/summary.hpp>

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ostream>
#include <set>

#include "framework/graph/traced_scan.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace {

/// Without namespaces and template arguments.
std::string short_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  if (!demangled) return "layer";
  std::string name = demangled.get();
  // Pointers to functions, and lambdas: "{lambda(...)#1}" or, from Clang, "$_0".
  if (name.ends_with(')') || name.ends_with('}') ||
      (!name.ends_with('>') && name.find('$') != std::string::npos))
    return "function";
  name = name.substr(0, name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

}  // namespace

Summary summary(const Model& model) {
  detail::ModelState& state = detail::ModelState::of(model);
  const std::scoped_lock lock(state.tracing);
  const detail::Trace trace;
  state.root.outputs.clear();
  for (const Value output : state.run(state.placeholders(1), Mode::eval))
    state.root.outputs.push_back(output.shape());

  Summary summary;
  std::set<const detail::VariableState*> counted;
  state.root.visit([&](const detail::LayerNode& node) {
    const char* const unnamed = node.path.empty() ? "Model" : "";
    Summary::Layer layer{node.path, node.type != nullptr ? short_name(*node.type) : unnamed, node.outputs};
    for (Shape& shape : layer.outputs) shape = shape.rank() > 0 ? shape.erased(0) : shape;
    for (const detail::LayerNode::Entry& entry : node.entries) {
      const detail::VariableState& variable = detail::VariableState::of(entry.variable);
      if (!entry.trained || !counted.insert(&variable).second) continue;
      layer.parameters += variable.tensor.shape().size();
      if (!variable.frozen && !entry.scales) summary.trainable += variable.tensor.shape().size();
    }
    summary.parameters += layer.parameters;
    summary.layers.push_back(std::move(layer));
  });

  const detail::Graph& graph = trace.graph();
  // A scan's body runs in each turn, and what it takes entries of has been counted whole.
  std::vector<double> runs(graph.size(), 1);
  for (detail::NodeId id = graph.size() - 1; id >= 0; --id) {
    const detail::Node& node = graph[id];
    if (node.op == detail::Op::scan) {
      const detail::TracedScan& scan = scan_of(node);
      for (const detail::NodeId inner : scan.body) runs[inner] = runs[id] * static_cast<double>(scan.turns);
      for (const auto& [entry, all] : scan.slices) runs[entry] = 0;
    }
    const double flops = runs[id] * graph.flops(node);
    if (flops == 0) continue;
    const auto layer =
        std::ranges::find(summary.layers, graph.origins[node.origin].layer, &Summary::Layer::path);
    (layer != summary.layers.end() ? *layer : summary.layers[0]).flops += flops;
    summary.flops += flops;
  }
  if (summary.layers[0].parameters == 0 && summary.layers[0].flops == 0)
    summary.layers.erase(summary.layers.begin());
  return summary;
}

std::string to_string(const Summary& summary) {
  using Row = std::array<std::string, 5>;
  const auto count = [](auto number) { return fmt::format("{:.0f}", static_cast<double>(number)); };
  std::vector<Row> rows{{"layer", "type", "output", "parameters", "FLOPs"}};
  for (const Summary::Layer& layer : summary.layers) {
    std::string outputs;
    for (const Shape& shape : layer.outputs)
      outputs.append(outputs.empty() ? "" : " ").append(to_string(shape));
    rows.push_back({layer.path, layer.type, outputs, count(layer.parameters), count(layer.flops)});
  }
  rows.push_back({"total", "", "", count(summary.parameters), count(summary.flops)});

  std::array<std::size_t, 5> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row.at(i).size());
  }
  std::string table;
  for (const Row& row : rows) {
    table += fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>{}}  {:>{}}\n", row[0], widths[0], row[1], widths[1],
                         row[2], widths[2], row[3], widths[3], row[4], widths[4]);
  }
  if (summary.trainable < summary.parameters)
    table += fmt::format("{} parameters are frozen\n", summary.parameters - summary.trainable);
  return table;
}

std::ostream& operator<<(std::ostream& out, const Summary& summary) { return out << to_string(summary); }

}  // namespace lamina
