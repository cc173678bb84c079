#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <lamina/core/tensor.hpp>

namespace lamina {

/// The contents of a safetensors file.
struct TensorFile {
  std::map<std::string, Tensor> tensors = {};
  std::map<std::string, std::string> metadata = {};
};

/// Reads to the CPU. Types that Lamina lacks widen without loss: F16 to float, I8 and I16 to int.
TensorFile read_safetensors(const std::filesystem::path& path);
/// Reads only the header: what was saved with a model's weights can size the model before it is built.
std::map<std::string, std::string> read_metadata(const std::filesystem::path& path);
/// Replaces `path` atomically.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace lamina
