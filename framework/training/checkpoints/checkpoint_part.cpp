// What each kind of thing but an optimizer keeps in a checkpoint. A changed key needs a new format version.

#include "framework/training/checkpoints/checkpoint_part.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {

using detail::CheckpointPart;
using detail::fail;
using detail::VariableState;

void detail::check_numbers(const std::string& key, const Tensor& tensor, bool finite) {
  if (!is_real(tensor.dtype())) return;
  const auto check = [&](const auto& numbers) {
    for (const auto number : numbers) {
      if (std::isfinite(number) || (!finite && std::isinf(number))) continue;
      fail("'{}' holds {}: the training has diverged", key, std::isnan(number) ? "NaN" : "an infinity");
    }
  };
  if (tensor.dtype() == DType::f64) return check(tensor.to_vector<double>());
  check(tensor.to_vector<float>());
}

Checkpoint& Checkpoint::add(const std::string& name, const Model& model) {
  const std::shared_ptr<detail::ModelState> self = detail::ModelState::of(model).shared_from_this();
  const std::vector<NamedVariable> state = model.state();
  CheckpointPart part{.variables = {{"random_key", self->random_key}}, .settings = {{"kind", "model"}}};
  for (const auto& [path, variable] : state) part.variables.push_back({"state/" + path, variable});
  // Other classes or columns can have the same shapes.
  for (const auto& [key, text] : self->metadata) {
    if (key.starts_with("lamina.")) part.settings["metadata/" + key] = text;
  }
  part.collect = [=](TensorFile& contents) {
    for (const auto& [key, text] : self->metadata) contents.metadata["metadata/" + key] = text;
    for (const auto& [path, variable] : state) {
      if (VariableState::of(variable).frozen) contents.metadata["frozen/" + path] = "true";
    }
  };
  // State that isn't trained may be infinite, as a mask is.
  part.check = [state, trained = model.parameters()](const TensorFile& contents) {
    for (const auto& [path, variable] : state) {
      detail::check_numbers(path, contents.tensors.at("state/" + path),
                            std::ranges::count(trained, variable, &NamedVariable::variable) > 0);
    }
  };
  part.restore = [=](const TensorFile& stored) {
    self->metadata = detail::under(stored.metadata, "metadata/");
    for (const auto& [path, variable] : state)
      VariableState::of(variable).frozen = stored.metadata.contains("frozen/" + path);
  };
  return part.add_to(*this, name);
}

Checkpoint& Checkpoint::add(const std::string& name, const Batches& batches) {
  const auto [samples, batch, shuffle] = batches.layout();
  CheckpointPart part{.variables = batches.state(),
                      .settings = {{"kind", "batches"},
                                   {"samples", fmt::to_string(samples)},
                                   {"batch_size", fmt::to_string(batch)},
                                   {"shuffle", fmt::to_string(shuffle)}}};
  part.check = [](const TensorFile& contents) {
    const double cursor = contents.tensors.at("cursor").item();
    if (cursor < 0 || cursor > 0x1p62) fail("the cursor can't be {}", cursor);
  };
  return part.add_to(*this, name);
}

Checkpoint& Checkpoint::add(const std::string& name, const Random& random) {
  return CheckpointPart{{{"key", detail::RandomState::key(random)}}, {{"kind", "random"}}}.add_to(*this,
                                                                                                  name);
}

Checkpoint& Checkpoint::add(const std::string& name, const Augmenter& augmenter) {
  return CheckpointPart{
      {{"seed", augmenter.seed_}, {"samples_seen", augmenter.samples_seen_}},
      {{"kind", "augmenter"}, {"augmentations", std::to_string(augmenter.augmentations_.size())}}}
      .add_to(*this, name);
}

Checkpoint& Checkpoint::add(const std::string& name, const Variable& variable) {
  return CheckpointPart{{{"value", variable}}, {{"kind", "variable"}}}.add_to(*this, name);
}

}  // namespace lamina
