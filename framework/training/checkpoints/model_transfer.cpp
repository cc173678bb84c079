// Moves a model's parameters and state to and from files and other models.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>

#include <lamina/files/safetensors.hpp>
#include <lamina/graph/ops.hpp>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/safetensors_reader.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace {

using detail::fail;
using Tensors = std::map<std::string, Tensor>;

constexpr const char* weights_version_key = "lamina.weights_version";
constexpr const char* weights_version = "2";

Tensors tensors_of(const Model& model) {
  Tensors tensors;
  for (const auto& [path, variable] : model.state()) tensors.emplace(path, variable.tensor());
  return tensors;
}

/// How the tensors on offer meet a model's.
struct Match {
  /// Each variable that is offered a tensor of its shape, once, under the first such path.
  std::vector<NamedVariable> found;
  Skipped skipped;
  /// A phrase for each thing skipped.
  std::vector<std::string> faults;

  /// A tied variable needs only one of its paths.
  Match(const Model& model, const Tensors& offered) {
    const std::vector<NamedVariable> state = model.state();
    for (const NamedVariable& own : state) {
      const auto& [path, variable] = own;
      const auto is_offered = [&](const NamedVariable& alias) {
        return alias.variable == own.variable && offered.contains(alias.path);
      };
      if (!offered.contains(path)) {
        if (std::ranges::none_of(state, is_offered)) skip(skipped.missing, path, "is missing");
      } else if (const Shape& shape = offered.at(path).shape(); shape != variable.shape()) {
        skip(skipped.misshapen, path, fmt::format("is {}, but the model's is {}", shape, variable.shape()));
      } else if (std::ranges::count(found, variable, &NamedVariable::variable) == 0) {
        found.push_back(own);
      }
    }
    for (const auto& [path, tensor] : offered) {
      if (std::ranges::count(state, path, &NamedVariable::path) == 0)
        skip(skipped.extra, path, "isn't in the model");
    }
  }

  void skip(std::vector<std::string>& list, const std::string& path, const std::string& why) {
    list.push_back(path);
    faults.push_back(fmt::format("\"{}\" {}", path, why));
  }
};

Tensors read_renamed(const std::filesystem::path& file, const LoadOptions& options) {
  std::map<std::string, std::string> key_of_path;
  const auto is_kept = [&](const std::string& key) {
    const std::string path = options.rename ? options.rename(key) : key;
    if (options.rename && path.empty()) return false;
    if (!key_of_path.emplace(path, key).second)
      fail(R"(renaming gives "{}" twice, the second time for "{}")", path, key);
    return true;
  };
  const Tensors stored = detail::read_wanted(file, is_kept).tensors;
  Tensors renamed;
  for (const auto& [path, key] : key_of_path) renamed.emplace(path, stored.at(key));
  return renamed;
}

/// Throws if a tied variable is offered two values, since either choice would be another network.
void check_ties(const Model& model, const Match& match, const Tensors& offered) {
  for (const auto& [path, variable] : model.state()) {
    const auto first = std::ranges::find(match.found, variable, &NamedVariable::variable);
    if (first == match.found.end() || first->path == path) continue;
    if (!offered.contains(path) || offered.at(path).shape() != variable.shape()) continue;
    const Tensor a = offered.at(first->path).to(variable.dtype()), b = offered.at(path).to(variable.dtype());
    if (detail::bytes_of(a) > 0 &&
        std::memcmp(detail::address_of(a), detail::address_of(b), detail::bytes_of(a)) != 0)
      fail(R"(the model ties "{}" to "{}", but their values differ: drop one by renaming)", path,
           first->path);
  }
}

struct Transfer {
  std::string path;
  Variable to;
  Variable from;
};

/// Each variable of `model` once, with its counterpart in `source`.
std::vector<Transfer> pair_up(const Model& model, const Model& source) {
  const Tensors offered = tensors_of(source);
  const Match match(model, offered);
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

void blend(const Variable& own, Value other, Value share) {
  own.assign(is_real(own.dtype()) ? own * cast(1 - share, own.dtype()) + other * cast(share, own.dtype())
                                  : other);
}

}  // namespace

void Model::save(const std::filesystem::path& path) const {
  TensorFile file{tensors_of(*this), metadata()};
  file.metadata["format"] = "pt";
  file.metadata[weights_version_key] = weights_version;
  write_safetensors(path, file);
}

Skipped Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  if (detail::Trace::active())
    fail("load: call it between steps; a step's function runs only while it is traced");
  // The version comes first: a later one may hold tensors that this one can't read.
  std::map<std::string, std::string> text = read_metadata(path);
  if (const auto stored = text.extract(weights_version_key);
      stored && stored.mapped() != weights_version && stored.mapped() != "1") {
    fail("{}: its weights have format version {}, but this Lamina reads only versions 1 to {}", path.string(),
         detail::excerpt(stored.mapped()), weights_version);
  }
  if (text.contains("lamina.checkpoint_version")) {
    fail(
        R"({}: this is a checkpoint; take fit's model from it with Checkpoint().add("model", model).load(path))",
        path.string());
  }
  text.erase("format");

  const Tensors offered = read_renamed(path, options);
  const Match match(*this, offered);
  if (!match.faults.empty() && (!options.partial || match.found.empty()))
    fail("{} doesn't fit the model: {}", path.string(), fmt::join(match.faults, "; "));
  detail::naming_file(path, [&] { check_ties(*this, match, offered); });

  for (const auto& [name, variable] : match.found) variable.set(offered.at(name));
  if (match.skipped.missing.empty() && match.skipped.misshapen.empty()) {
    for (const auto& [key, value] : text) metadata()[key] = value;
  }
  return match.skipped;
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
