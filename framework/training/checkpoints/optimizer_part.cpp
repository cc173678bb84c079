// What an optimizer keeps in a checkpoint. A changed key needs a new format version.

#include <algorithm>
#include <span>

#include "framework/core/fail.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"
#include "framework/training/optimizers/optimizer_state.hpp"

namespace lamina {
namespace {

using detail::OptimizerState;
using Kept = OptimizerState::Kept;
using Tracked = OptimizerState::Tracked;

/// The counts of all parameters share a vector, but a file must not depend on their order.
bool is_count(const NamedVariable& named) { return named.path == "step" || named.path == "pending"; }

bool has_moved(const Tensor& state, double initial) {
  const double rounded = Tensor::full({}, initial, state.dtype()).item();
  return std::ranges::any_of(state.to_vector<double>(), [&](double x) { return x != rounded; });
}

void collect(OptimizerState& self, TensorFile& contents) {
  for (const NamedVariable& named : self.common()) {
    if (!is_count(named)) {
      contents.tensors[named.path] = named.variable.tensor();
      continue;
    }
    for (std::size_t i = 0; const double count : named.variable.to_vector<double>())
      contents.tensors[self.tracked()[i++].path + '.' + named.path] = Tensor::full({}, count, DType::f64);
  }
  for (const Tracked& tracked : self.tracked()) {
    const auto is_fresh = [](const Kept& kept) { return !has_moved(kept.variable->tensor(), kept.initial); };
    if (!tracked.has_state() ||
        (detail::VariableState::of(tracked.weight).frozen && std::ranges::all_of(tracked.kept, is_fresh))) {
      contents.metadata["stateless/" + tracked.path] = "true";
      continue;
    }
    for (const Kept& kept : tracked.kept) contents.tensors[kept.name] = kept.variable->tensor();
  }
}

/// Version 1 has state for every parameter, but no average of the statistics and no weight of the calls.
void adapt(OptimizerState& self, const TensorFile& stored, TensorFile& expected) {
  const bool is_first = stored.metadata.at("version") == "1";
  if (is_first) expected.tensors.erase("calls_weight");
  // A run may go on in another precision, so either side may lack the loss scale.
  for (const auto& [name, variable] : detail::LossScale().state()) {
    expected.tensors[name] = variable.tensor();
    if (!stored.tensors.contains("loss_scale")) expected.tensors.erase(name);
  }
  for (std::size_t i = 0; const Tracked& tracked : self.tracked()) {
    const bool absent =
        is_first ? i++ >= self.parameters() : stored.metadata.contains("stateless/" + tracked.path);
    for (const Kept& kept : tracked.kept) {
      expected.tensors[kept.name] = tracked.weight.tensor();
      if (absent) expected.tensors.erase(kept.name);
    }
  }
}

void restore(OptimizerState& self, const TensorFile& stored) {
  if (stored.tensors.contains("loss_scale")) self.loss_scale();
  for (const NamedVariable& named : self.common()) {
    if (named.path.starts_with("loss_scale") && !stored.tensors.contains(named.path)) continue;
    std::vector<double> values;
    for (std::size_t i = 0; i < self.parameters() && is_count(named); ++i)
      values.push_back(stored.tensors.at(self.tracked()[i].path + '.' + named.path).item());
    if (!is_count(named))
      values.push_back(stored.tensors.at(stored.tensors.contains(named.path) ? named.path : "calls").item());
    named.variable.tensor().copy_from(Tensor(named.variable.shape(), values));
  }
  for (Tracked& tracked : self.tracked()) {
    // State that has never moved needs no memory yet.
    const auto is_fresh = [&](const Kept& kept) {
      return !stored.tensors.contains(kept.name) || !has_moved(stored.tensors.at(kept.name), kept.initial);
    };
    if (!tracked.has_state() && std::ranges::all_of(tracked.kept, is_fresh)) continue;
    self.reset(tracked);
    for (const auto& [name, initial, variable] : tracked.kept) {
      if (stored.tensors.contains(name)) variable->set(stored.tensors.at(name));
    }
  }
}

}  // namespace

Checkpoint& Checkpoint::add(const std::string& name, const Optimizer& optimizer) {
  const std::shared_ptr<OptimizerState> self = OptimizerState::of(optimizer).shared_from_this();
  std::set<std::string> paths;
  for (const Tracked& tracked : self->tracked()) {
    if (!paths.insert(tracked.path).second)
      detail::fail("checkpoint: two parameters of '{}' have the path '{}'", name, tracked.path);
  }
  detail::CheckpointPart part{.settings = {{"kind", "optimizer"}}};
  part.collect = [=](TensorFile& contents) { collect(*self, contents); };
  part.adapt = [=](const TensorFile& stored, TensorFile& expected) { adapt(*self, stored, expected); };
  part.check = [](const TensorFile& contents) {
    for (const auto& [key, tensor] : contents.tensors) detail::check_numbers(key, tensor, false);
  };
  part.restore = [=](const TensorFile& stored) { restore(*self, stored); };
  return part.add_to(*this, name);
}

}  // namespace lamina
