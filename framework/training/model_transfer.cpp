// Moves a model's parameters and state to and from files and other models.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include <lamina/files/safetensors.hpp>
#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace {

using detail::fail;
using Tensors = std::map<std::string, Tensor>;

Tensors tensors_of(const Model& model) {
  Tensors tensors;
  for (const auto& [path, variable] : model.state()) tensors.emplace(path, variable.tensor());
  return tensors;
}

/// Throws unless `offered` has just the paths and shapes of `model`.
void check_fit(const Model& model, const Tensors& offered, const std::string& source) {
  const Tensors own = tensors_of(model);
  std::vector<std::string> faults;
  for (const auto& [path, tensor] : own) {
    const auto found = offered.find(path);
    if (found == offered.end()) {
      faults.push_back(fmt::format("\"{}\" is missing", path));
    } else if (found->second.shape() != tensor.shape()) {
      faults.push_back(
          fmt::format("\"{}\" is {}, but the model's is {}", path, found->second.shape(), tensor.shape()));
    }
  }
  for (const auto& [path, tensor] : offered) {
    if (!own.contains(path)) faults.push_back(fmt::format("\"{}\" isn't in the model", path));
  }
  if (!faults.empty()) fail("{} doesn't fit the model: {}", source, fmt::join(faults, "; "));
}

struct Transfer {
  std::string path;
  Variable to;
  Variable from;
};

/// Each variable of `model` once, with its counterpart in `source`.
std::vector<Transfer> pair_up(const Model& model, const Model& source) {
  check_fit(model, tensors_of(source), "the source");
  std::vector<Transfer> transfers;
  for (const auto& [path, to] : model.state()) {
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

void blend(const Variable& own, Value other, Value share) {
  own.assign(is_real(own.dtype()) ? own * cast(1 - share, own.dtype()) + other * cast(share, own.dtype())
                                  : other);
}

}  // namespace

void Model::save(const std::filesystem::path& path) const {
  write_safetensors(path, {.tensors = tensors_of(*this), .metadata = {{"format", "pt"}}});
}

void Model::load(const std::filesystem::path& path) {
  const TensorFile file = read_safetensors(path);
  check_fit(*this, file.tensors, path.string());
  for (const auto& [name, variable] : state()) variable.set(file.tensors.at(name));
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
