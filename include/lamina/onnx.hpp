#pragma once

// Models to and from ONNX files.

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <lamina/training/model.hpp>

namespace lamina {

/// For `export_onnx`.
struct OnnxExportOptions {
  /// Their names. By default "input" and "output", or "input_0", "input_1" and so on if there are several.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  /// Weights of more bytes than this in all go to a second file, whose name has ".data" added.
  std::int64_t external_above = 2'000'000'000;
};

/// Writes the model in evaluation mode, with a free batch axis and its metadata. Throws, naming the layer,
/// at a custom op or a constant that depends on the batch size.
void export_onnx(const Model& model, const std::filesystem::path& path,
                 const OnnxExportOptions& options = {});

/// For `import_onnx`.
struct OnnxImportOptions {
  ModelOptions model = {};
  /// The values to give, by name, in place of the file's outputs. What they don't need is left out.
  std::vector<std::string> outputs = {};
  /// One sample of each input. Only a file that leaves more than the batch axis free needs them.
  std::vector<Input> inputs = {};
};

/// The file's network as a model, with its metadata. The parameters have the names of its initialisers.
Model import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options = {});

namespace detail::onnx {
struct Imported;
}

/// A file's network as a layer. Its parameters start from the file's.
class OnnxLayer {
 public:
  using IsLayer = void;  // not for users
  /// Not for users: see `onnx_layer`.
  explicit OnnxLayer(std::shared_ptr<const detail::onnx::Imported> imported)
      : imported_(std::move(imported)) {}

  template <std::same_as<Value>... Values>
  Value operator()(Scope& self, Values... values) const {
    return run(self, {values...});
  }
  /// One sample of each input, with -1 for a size that the file leaves free.
  std::vector<Input> inputs() const;
  const std::map<std::string, std::string>& metadata() const;

 private:
  Value run(Scope& self, const std::vector<Value>& values) const;

  std::shared_ptr<const detail::onnx::Imported> imported_;
};

/// It gives the value named `output`, by default the file's first output.
OnnxLayer onnx_layer(const std::filesystem::path& path, const std::string& output = {});
/// The network without its head: it gives what the last linear layer takes.
OnnxLayer onnx_backbone(const std::filesystem::path& path);

}  // namespace lamina
