#pragma once

// The checksums in a safetensors file's metadata. What goes into them is part of the format.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include <lamina/core/shape.hpp>

namespace lamina::detail {

using Metadata = std::map<std::string, std::string>;

/// The format's own name for the metadata, which no tensor can have.
inline constexpr const char* metadata_key = "__metadata__";

/// A CRC-32 for each tensor by name, and one for the rest of the metadata.
class Checksums {
 public:
  /// Takes them out of `metadata`, and verifies that. Without any, or without `verify`, all checks pass.
  static Checksums extract(Metadata& metadata, bool verify);
  /// Throws unless there is one for each of so many tensors.
  void expect_tensors(std::size_t count) const;
  void verify(const std::string& name, std::string_view dtype, const Shape& shape,
              std::span<const std::byte> bytes) const;

  void add(const std::string& name, std::string_view dtype, const Shape& shape,
           std::span<const std::byte> bytes);
  /// In place of any old ones.
  void add_to(Metadata& metadata);

 private:
  std::map<std::string, std::uint32_t> sums_;
};

}  // namespace lamina::detail
