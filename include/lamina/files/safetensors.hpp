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

/// Reads to the CPU. Types that Lamina lacks widen without loss: F16 and F8 to float, I8 and I16 to int.
/// A path that ends in .json is an index of shards, which are read as one file.
TensorFile read_safetensors(const std::filesystem::path& path);
/// The same without verifying Lamina's checksums, for a file that was edited on purpose.
TensorFile read_safetensors_unchecked(const std::filesystem::path& path);
/// Reads only the header: what was saved with a model's weights can size the model before it is built.
std::map<std::string, std::string> read_metadata(const std::filesystem::path& path);
/// Replaces `path` atomically, with checksums in its metadata.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace lamina
