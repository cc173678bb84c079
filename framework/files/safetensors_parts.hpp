#pragma once

// Reading and writing safetensors a tensor at a time, so that a model needs no second copy of its weights.

#include <functional>

#include <lamina/files/safetensors.hpp>

#include "framework/files/checksums.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina::detail {

inline constexpr std::uint64_t most_header_bytes = 100'000'000;

/// A tensor that is still in its file, which stays open.
struct StoredTensor {
  Shape shape;
  /// Verifies the checksum too.
  std::function<Tensor()> read;
};

struct OpenTensorFile {
  std::map<std::string, StoredTensor> tensors = {};
  Metadata metadata = {};
};

/// Is asked once for each tensor. The unwanted ones may have types that Lamina can't read.
using Wanted = std::function<bool(const std::string& name)>;
/// Reads and checks the header. Without `wanted` it gives just the metadata.
OpenTensorFile open_safetensors(const std::filesystem::path& path, const Wanted& wanted, bool verify = true);

/// `write_safetensors`, with some real tensors stored in a 16-bit type.
void write_narrowed(const std::filesystem::path& path, const TensorFile& file,
                    const std::map<std::string, DType>& narrow_types);

}  // namespace lamina::detail
