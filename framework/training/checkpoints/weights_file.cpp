// Saves a model's parameters and state, and loads them.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include <lamina/graph/ops.hpp>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/safetensors_parts.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/checkpoints/weights_match.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr const char* weights_version_key = "lamina.weights_version";
constexpr const char* weights_version = "2";
constexpr const char* quantized_key = "lamina.quantized";

using Offers = std::map<std::string, StoredTensor>;

/// The metadata, of a file that this release can load.
Metadata read_weights_metadata(const std::filesystem::path& path) {
  Metadata text = read_metadata(path);
  if (const auto stored = text.extract(weights_version_key);
      stored && stored.mapped() != weights_version && stored.mapped() != "1") {
    fail("{}: its weights have format version {}, but this Lamina reads only versions 1 to {}", path.string(),
         excerpt(stored.mapped()), weights_version);
  }
  if (text.contains("lamina.checkpoint_version")) {
    fail(
        R"({}: this is a checkpoint; take fit's model from it with Checkpoint().add("model", model).load(path))",
        path.string());
  }
  text.erase("format");
  return text;
}

StoredTensor transposed(const StoredTensor& stored, const std::string& key) {
  if (stored.shape.rank() != 2) fail(R"("{}" is {}, but only a matrix has a transpose)", key, stored.shape);
  const auto flip = [](Value x) { return transpose(x, 0, 1); };
  return {{stored.shape[1], stored.shape[0]}, [=]() -> Tensor { return Step(flip)(stored.read()); }};
}

/// A part for each of `paths`, with as many rows as the model has there.
std::vector<StoredTensor> parts_of(const StoredTensor& stored, const std::string& key,
                                   const std::vector<std::string>& paths, const Model& model) {
  if (paths.size() == 1) return {stored};
  if (stored.shape.rank() == 0) fail(R"("{}" is a scalar, which can't be split)", key);
  std::vector<StoredTensor> parts;
  std::int64_t first = 0;
  for (const std::string& path : paths) {
    const Shape own = model.parameter(path).shape();
    const std::int64_t rows = own.rank() > 0 ? own[0] : 1;
    parts.push_back(
        {stored.shape.erased(0).inserted(0, rows), [=] { return stored.read().rows(first, rows); }});
    first += rows;
  }
  if (first != stored.shape[0])
    fail(R"("{}" has {} rows, but {} have {} together)", key, stored.shape[0], fmt::join(paths, ", "), first);
  return parts;
}

Offers offers_of(const std::filesystem::path& file, const LoadOptions& options, const Model& model) {
  std::map<std::string, std::vector<std::string>> paths_of_key;
  const auto is_kept = [&](const std::string& key) {
    std::vector<std::string>& paths = paths_of_key[key];
    if (options.split) paths = options.split(key);
    if (paths.empty()) paths = {options.rename ? options.rename(key) : key};
    return !options.rename || !paths[0].empty();
  };
  const OpenTensorFile contents = open_safetensors(file, is_kept);
  return naming_file(file, [&] {
    Offers offers;
    for (const auto& [key, stored] : contents.tensors) {
      const std::vector<std::string>& paths = paths_of_key.at(key);
      const bool flips = options.transpose && options.transpose(key);
      const std::vector<StoredTensor> parts =
          parts_of(flips ? transposed(stored, key) : stored, key, paths, model);
      for (std::size_t at = 0; at < paths.size(); ++at) {
        if (!offers.emplace(paths[at], parts[at]).second)
          fail(R"(renaming gives "{}" twice, the second time for "{}")", paths[at], key);
      }
    }
    return offers;
  });
}

/// Throws if a tied variable is offered two values, since either choice would be another network.
void check_ties(const std::filesystem::path& file, const Model& model, const WeightsMatch& match,
                const Offers& offered) {
  for (const auto& [path, variable] : model.state()) {
    const auto first = std::ranges::find(match.found, variable, &NamedVariable::variable);
    if (first == match.found.end() || first->path == path) continue;
    if (!offered.contains(path) || offered.at(path).shape != variable.shape()) continue;
    const Tensor a = offered.at(first->path).read().to(variable.dtype());
    const Tensor b = offered.at(path).read().to(variable.dtype());
    if (bytes_of(a) > 0 && std::memcmp(address_of(a), address_of(b), bytes_of(a)) != 0)
      fail(R"({}: the model ties "{}" to "{}", but their values differ: drop one by renaming)", file.string(),
           path, first->path);
  }
}

/// A new model has nothing to lose, so its file is read only once.
WeightsMatch load_weights(Model& model, const std::filesystem::path& path, const LoadOptions& options,
                          bool is_new) {
  if (Trace::active()) fail("load: call it between steps; a step's function runs only while it is traced");
  // The version comes first: a later one may hold tensors that this one can't read.
  Metadata text = read_weights_metadata(path);
  const bool quantized = text.erase(quantized_key) > 0;
  ModelState& state = ModelState::of(model);
  if (quantized && is_new) state.make_quantized();
  if (quantized != state.quantized)
    fail("{}: {}", path.string(),
         quantized ? "its weights are quantised; build the model from it, with Pretrained{path}"
                   : "its weights are real, but the model is quantised; load them before calling quantize");

  const Offers offered = offers_of(path, options, model);
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : offered) shapes.emplace(name, tensor.shape);
  WeightsMatch match(model, shapes);
  // Bytes without their scales would be another network.
  if (!match.faults.empty() && (!options.partial || quantized || match.found.empty()))
    fail("{} doesn't fit the model: {}", path.string(), fmt::join(match.faults, "; "));
  check_ties(path, model, match, offered);
  // Damage must show before anything changes, and holding all the tensors would double the memory.
  for (std::size_t at = 0; at < match.found.size() && !is_new; ++at) offered.at(match.found[at].path).read();

  for (const auto& [name, variable] : match.found) variable.set(offered.at(name).read());
  if (match.skipped.missing.empty() && match.skipped.misshapen.empty()) {
    for (const auto& [key, value] : text) state.metadata[key] = value;
  }
  return match;
}

}  // namespace

void build_pretrained(Model& model, const Pretrained& weights) {
  ModelState& state = ModelState::of(model);
  state.build([](const Variable&) { return false; });
  const WeightsMatch match = load_weights(model, weights.path, weights.options, true);
  if (weights.skipped != nullptr) *weights.skipped = match.skipped;
  if (match.skipped.missing.empty() && match.skipped.misshapen.empty()) return;
  VariableSet loaded;
  for (const auto& [path, variable] : match.found) loaded.insert(variable);
  state.build([&](const Variable& variable) { return !loaded.contains(variable); });
}

}  // namespace detail

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  TensorFile file{.metadata = metadata()};
  std::map<std::string, DType> narrow_types;
  for (detail::VariableSet seen; const auto& [name, variable] : state()) {
    if (!seen.insert(variable) && options.tied_once) continue;
    file.tensors.emplace(name, variable.tensor());
    // State keeps its digits and its range: a variance may not fit a half.
    if (options.type != SavedType::own && is_real(variable.dtype()) && self().root.find(name)->trained)
      narrow_types[name] = options.type == SavedType::f16 ? DType::f16 : DType::bf16;
  }
  file.metadata["format"] = "pt";
  file.metadata[detail::weights_version_key] = detail::weights_version;
  file.metadata.erase(detail::quantized_key);
  if (self().quantized) file.metadata[detail::quantized_key] = "int8";
  detail::write_narrowed(path, file, narrow_types);
}

Skipped Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return detail::load_weights(*this, path, options, false).skipped;
}

}  // namespace lamina
