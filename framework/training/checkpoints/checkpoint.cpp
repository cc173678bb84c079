// The checkpoint file. What each kind of thing keeps in it is in checkpoint_part.cpp.

#include <lamina/training/checkpoint.hpp>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "framework/files/file.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"

namespace lamina {
namespace {

using detail::CheckpointPart;
using detail::excerpt;
using detail::fail;
using Faults = std::vector<std::string>;

constexpr const char* version_key = "lamina.checkpoint_version";
constexpr const char* version = "2";

void check_between_steps() {
  if (detail::Trace::active())
    fail("use a checkpoint between steps; a step's function runs only while it is traced");
}

void check_version(const std::filesystem::path& path) {
  const std::map<std::string, std::string> text = read_metadata(path);
  if (!text.contains(version_key)) fail("{}: not a checkpoint; Model::load reads weights", path.string());
  if (text.at(version_key) != version && text.at(version_key) != "1") {
    fail("{}: the checkpoint has format version {}, but this Lamina reads only versions 1 to {}",
         path.string(), excerpt(text.at(version_key)), version);
  }
}

TensorFile contents_of(const CheckpointPart& part) {
  TensorFile contents{.metadata = part.settings};
  for (const auto& [key, variable] : part.variables) contents.tensors.emplace(key, variable.tensor());
  part.collect(contents);
  return contents;
}

/// Whether a setting is unchanged. A description in JSON may have gained fields with a new version.
bool agrees(const std::string& stored, const std::string& own) {
  using nlohmann::json;
  const auto parsed = [](const std::string& text) {
    // Recursion through a file's nesting could overflow the stack.
    return json::parse(
        text, [](int depth, json::parse_event_t, json&) { return depth < 8; }, /*allow_exceptions=*/false);
  };
  const json old = parsed(stored), now = parsed(own);
  if (!old.contains("version") || !now.contains("version") || old["version"] >= now["version"])
    return stored == own;
  return std::ranges::all_of(json::diff(old, now), [](const json& change) {
    const std::string path = change["path"];
    return path == "/version" || (change["op"] == "add" && std::islower(path[path.rfind('/') + 1]) != 0);
  });
}

Faults faults_of(const CheckpointPart& part, const TensorFile& stored) {
  if (!stored.metadata.contains("kind")) return {fmt::format("it has nothing named '{}'", part.name)};
  Faults faults;
  const auto note = [&](const std::string& key, const std::string& why) {
    faults.push_back(fmt::format("{} {}", excerpt(part.name + '/' + key), why));
  };
  for (const auto& [key, own] : part.settings) {
    if (!stored.metadata.contains(key)) {
      note(key, "is missing");
    } else if (!agrees(stored.metadata.at(key), own)) {
      note(key, fmt::format("was {}, but is now {}", excerpt(stored.metadata.at(key)), excerpt(own)));
    }
  }
  if (stored.metadata.at("kind") != part.settings.at("kind")) return faults;

  TensorFile expected = contents_of(part);
  part.adapt(stored, expected);
  for (const auto& [key, own] : expected.tensors) {
    if (!stored.tensors.contains(key)) {
      note(key, "is missing");
      continue;
    }
    const Tensor& tensor = stored.tensors.at(key);
    Shape shape = own.shape();
    if (key == part.growing && tensor.shape().rank() > 0) shape[0] = tensor.shape()[0];
    const bool converts = tensor.dtype() == own.dtype() || (is_real(tensor.dtype()) && is_real(own.dtype()));
    if (tensor.shape() != shape || !converts)
      note(key,
           fmt::format("is {} {}, but must be {} {}", tensor.dtype(), tensor.shape(), own.dtype(), shape));
  }
  for (const auto& [key, tensor] : stored.tensors) {
    if (!expected.tensors.contains(key)) note(key, "has no place in this run");
  }
  try {
    if (faults.empty()) part.check(stored);
  } catch (const Error& error) {
    faults.push_back(fmt::format("in '{}', {}", part.name, error.what()));
  }
  return faults;
}

}  // namespace

std::map<std::string, std::string> detail::read_model_metadata(const std::filesystem::path& path) {
  const std::map<std::string, std::string> all = read_metadata(path);
  return all.contains(version_key) ? under(all, "model/metadata/") : all;
}

Checkpoint& CheckpointPart::add_to(Checkpoint& checkpoint, const std::string& as) {
  if (as.empty() || as.find('/') != std::string::npos)
    fail("checkpoint: a name can't be empty or hold '/', but is {}", excerpt(as));
  for (const auto& part : checkpoint.parts_) {
    if (part->name == as) fail("checkpoint: the name {} is taken", excerpt(as));
  }
  name = as;
  checkpoint.parts_.push_back(std::make_shared<CheckpointPart>(*this));
  return checkpoint;
}

void Checkpoint::save(const std::filesystem::path& path) const {
  check_between_steps();
  TensorFile file{.metadata = {{version_key, version}}};
  for (const auto& part : parts_) {
    TensorFile contents = contents_of(*part);
    for (auto& [key, tensor] : contents.tensors) tensor = tensor.to(Device::cpu());
    try {
      part->check(contents);
    } catch (const Error& error) {
      fail("{} was left as it was: in '{}', {}", path.string(), part->name, error.what());
    }
    for (const auto& [key, tensor] : contents.tensors) file.tensors.emplace(part->name + '/' + key, tensor);
    for (const auto& [key, text] : contents.metadata) file.metadata.emplace(part->name + '/' + key, text);
  }
  detail::Replacement::remove_abandoned(path);
  write_safetensors(path, file);
}

void Checkpoint::load(const std::filesystem::path& path) const {
  check_between_steps();
  check_version(path);
  const TensorFile file = read_safetensors(path);
  const auto stored_of = [&](const CheckpointPart& part) {
    TensorFile stored{detail::under(file.tensors, part.name + '/'),
                      detail::under(file.metadata, part.name + '/')};
    stored.metadata["version"] = file.metadata.at(version_key);
    return stored;
  };
  Faults faults;
  for (const auto& part : parts_) {
    for (const std::string& fault : faults_of(*part, stored_of(*part))) faults.push_back(fault);
  }
  if (!faults.empty()) fail("{} doesn't fit this run: {}", path.string(), fmt::join(faults, "; "));

  for (const auto& part : parts_) {
    const TensorFile stored = stored_of(*part);
    for (const auto& [key, variable] : part->variables) variable.tensor().copy_from(stored.tensors.at(key));
  }
  for (const auto& part : parts_) part->restore(stored_of(*part));
}

}  // namespace lamina
