#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <lamina/files/safetensors.hpp>
#include <lamina/training/checkpoint.hpp>

namespace lamina::detail {

/// What a checkpoint holds under one name. Its keys lack the name, and are part of the file format.
struct CheckpointPart {
  /// Restored in place.
  std::vector<NamedVariable> variables = {};
  /// What a file must agree with, the part's "kind" included.
  std::map<std::string, std::string> settings = {};
  /// Adds the rest to what is saved, and so to what is expected of a file.
  std::function<void(TensorFile&)> collect = [](TensorFile&) {};
  /// Changes what is expected, where that depends on the file. Its metadata has the format's "version" too.
  std::function<void(const TensorFile& stored, TensorFile& expected)> adapt = [](const TensorFile&,
                                                                                 TensorFile&) {};
  /// Throws if contents of the expected shapes must be neither saved nor loaded.
  std::function<void(const TensorFile&)> check = [](const TensorFile&) {};
  /// Takes the rest back, once the variables of all parts are restored. It must not throw.
  std::function<void(const TensorFile&)> restore = [](const TensorFile&) {};
  /// The key of a tensor that may have any number of rows.
  std::string growing = {};
  std::string name = {};

  Checkpoint& add_to(Checkpoint& checkpoint, const std::string& as);
};

/// The entries whose keys start with `prefix`, without it.
template <class Map>
Map under(const Map& all, const std::string& prefix) {
  Map found;
  for (const auto& [key, value] : all) {
    if (key.starts_with(prefix)) found.emplace(key.substr(prefix.size()), value);
  }
  return found;
}

/// That of a file of weights, or of the model in a checkpoint of `fit`.
std::map<std::string, std::string> read_model_metadata(const std::filesystem::path& path);

/// Throws if `tensor` holds a NaN, or an infinity although it must be `finite`.
void check_numbers(const std::string& key, const Tensor& tensor, bool finite);

}  // namespace lamina::detail
