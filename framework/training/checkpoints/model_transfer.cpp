// Moves parameters and state from one model to another, and adapters into their weights.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/checkpoints/weights_match.hpp"
#include "framework/training/linear_weights.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace {

using detail::fail;

struct Transfer {
  std::string path;
  Variable to;
  Variable from;
};

/// Each variable of `model` once, with its counterpart in `source`.
std::vector<Transfer> pair_up(const Model& model, const Model& source) {
  std::map<std::string, Shape> offered;
  for (const auto& [path, variable] : source.state()) offered.emplace(path, variable.shape());
  const detail::WeightsMatch match(model, offered);
  if (!match.faults.empty()) fail("the source doesn't fit the model: {}", fmt::join(match.faults, "; "));
  std::vector<Transfer> transfers;
  for (const auto& [path, to] : model.state()) {
    if (!offered.contains(path)) fail(R"(the source doesn't fit the model: "{}" is missing)", path);
    const Variable from = source.parameter(path);
    const auto tied = std::ranges::find(transfers, to, &Transfer::to);
    if (tied == transfers.end()) {
      transfers.push_back({path, to, from});
    } else if (tied->from != from) {
      fail(R"(the source doesn't fit the model, which ties "{}" to "{}")", path, tied->path);
    }
  }
  return transfers;
}

std::string path_in(const std::string& layer, const char* name) {
  return layer.empty() ? name : layer + '.' + name;
}

/// The scale of each of the model's own adapters, by its layer's path. It may call other models.
std::map<std::string, double> mergeable_adapters(const Model& model) {
  detail::ModelState& state = detail::ModelState::of(model);
  const detail::Trace trace;
  state.run(state.placeholders(2), Mode::eval);
  const std::vector<NamedVariable> all = model.state();
  std::map<std::string, double> scales;
  std::map<std::string, std::int64_t> uses;
  for (const auto& [path, up, scale] : trace.step.adapters) {
    const auto own = std::ranges::find(all, path_in(path, "lora_B.weight"), &NamedVariable::path);
    if (own != all.end() && detail::variable_behind(trace.graph(), trace.id(up)) == own->variable &&
        scales.emplace(path, scale).first->second == scale)
      ++uses[path];
  }
  if (scales.empty()) fail("merge_adapters: the model has no adapter");
  const std::vector<Variable> multiplied = detail::linear_weights(trace.graph());
  for (const auto& [path, count] : uses) {
    const Variable weight = model.parameter(path_in(path, "weight"));
    if (std::ranges::count(all, weight, &NamedVariable::variable) > 1 ||
        std::ranges::count(multiplied, weight) > count)
      fail("merge_adapters: the weight of \"{}\" is tied or shared, so another layer would change", path);
  }
  return scales;
}

void blend(const Variable& own, Value other, Value share) {
  own.assign(is_real(own.dtype()) ? own * cast(1 - share, own.dtype()) + other * cast(share, own.dtype())
                                  : other);
}

}  // namespace

void merge_adapters(Model& model) {
  if (detail::Trace::active()) fail("merge_adapters: call it between steps");
  if (detail::ModelState::of(model).quantized) fail("merge_adapters: call it before quantize");
  const auto merge_all = [&] {
    for (const auto& [path, scale] : mergeable_adapters(model)) {
      const Variable weight = model.parameter(path_in(path, "weight")),
                     up = model.parameter(path_in(path, "lora_B.weight"));
      weight.assign(weight + matmul(up, model.parameter(path_in(path, "lora_A.weight"))) * scale);
      up.assign(full(up.shape(), 0));
    }
  };
  Step(merge_all, {.device = model.device()})();
}

void Model::copy_from(const Model& source) {
  for (const auto& [path, to, from] : pair_up(*this, source)) {
    if (detail::Trace::active()) {
      to.assign(from);
    } else if (to != from) {
      to.set(from.tensor());
    }
  }
}

void Model::blend_from(const Model& source, double share) {
  const bool valid = share >= 0 && share <= 1;
  if (!valid) fail("blend_from: the share must be from 0 to 1, not {}", share);
  if (self().quantized) fail("blend_from: a quantised model only predicts");
  const std::vector<Transfer> transfers = pair_up(*this, source);
  if (detail::Trace::active()) {
    for (const auto& [path, to, from] : transfers) blend(to, from, share);
    return;
  }

  // The source and the share are arguments, so one plan serves every call, from any device.
  std::vector<Variable> targets;
  std::vector<Tensor> arguments;
  for (const auto& [path, to, from] : transfers) {
    targets.push_back(to);
    arguments.push_back(from.tensor());
  }
  arguments.push_back(Tensor::full({}, share, DType::f64));
  const auto blend_all = [targets](const std::vector<Value>& values) {
    for (std::size_t i = 0; i < targets.size(); ++i) blend(targets[i], values[i], values.back());
  };
  std::optional<Step>& blending = self().blending;
  if (!blending) blending.emplace(blend_all, StepOptions{.device = device()});
  (*blending)(arguments);
}

}  // namespace lamina
