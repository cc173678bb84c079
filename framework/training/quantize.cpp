#include <algorithm>
#include <map>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/linear_weights.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr const char* scales_suffix = "_scale";

VariableSet quantizable_weights(ModelState& model) {
  const Trace trace;
  model.run(model.placeholders(2), Mode::eval);
  VariableSet weights;
  for (const Variable& weight : linear_weights(trace.graph())) {
    if (weight.shape()[1] <= IntegerLinear::most_depth) weights.insert(weight);
  }
  return weights;
}

}  // namespace

void ModelState::make_quantized() {
  const VariableSet weights = quantizable_weights(*this);
  std::map<const VariableState*, std::array<Variable, 2>> replacements;
  // The old variables must outlive their addresses' use as keys.
  const std::vector<NamedVariable> old = entries(false);
  const auto blank = [&](const Shape& shape, DType dtype) {
    return VariableState::adopt(Tensor::empty(shape, dtype, device));
  };
  for (const auto& [path, variable] : old) {
    const std::size_t dot = path.rfind('.');
    LayerNode& node = dot == std::string::npos ? root : root.descend(path.substr(0, dot));
    LayerNode::Entry& entry = node.entries[node.entry_named.at(path.substr(dot + 1))];
    if (!entry.trained || !weights.contains(variable)) continue;
    if (root.find(path + scales_suffix) != nullptr)
      fail("quantize: the scales of \"{0}\" need the path \"{0}{1}\", which is taken", path, scales_suffix);
    const VariableState* key = &VariableState::of(variable);
    if (!replacements.contains(key))
      replacements.emplace(
          key, std::array{blank(variable.shape(), DType::u8), blank({variable.shape()[0]}, DType::f32)});
    const auto& [codes, scales] = replacements.at(key);
    entry.variable = codes;
    entry.scales = scales;
    node.add({entry.name + scales_suffix, scales, false});
  }
  if (replacements.empty()) fail("quantize: the model has no linear layer");
  quantized = true;
}

}  // namespace detail

Model quantize(const Model& model) {
  if (detail::Trace::active()) detail::fail("quantize: call it between steps");
  const detail::ModelState& source = model.self();
  if (source.quantized) detail::fail("quantize: the model is quantised already");
  Model result(std::make_shared<detail::ModelState>(ModelOptions{source.device, source.precision, 0},
                                                    source.inputs, source.forward));
  detail::ModelState& own = result.self();
  own.build([](const Variable&) { return false; });
  own.make_quantized();
  own.random_key.set(source.random_key.tensor());
  own.metadata = source.metadata;
  // On the CPU, so that both devices get the same bytes.
  Step step(
      [](Value weight) {
        const detail::Quantized rows = detail::quantize_rows(weight);
        return std::array{rows.codes, rows.scales};
      },
      {.device = Device::cpu()});
  for (detail::VariableSet seen; const auto& [path, variable] : model.state()) {
    if (!seen.insert(variable)) continue;
    const detail::LayerNode::Entry& entry = *own.root.find(path);
    if (entry.scales) {
      const Results parts = step(variable.tensor());
      entry.variable.set(parts[0]);
      entry.scales->set(parts[1]);
    } else {
      entry.variable.set(variable.tensor());
    }
  }
  return result;
}

}  // namespace lamina
