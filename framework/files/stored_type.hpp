#pragma once

// The element types that files hold, and how they become a tensor's.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include <lamina/core/tensor.hpp>

namespace lamina::detail {

struct StoredType {
  /// Its name in each format that has it.
  std::string_view safetensors;
  std::string_view numpy;
  std::size_t bytes;
  /// The type that it is read as.
  DType dtype;
  /// Converts `count` elements. Null where they already are `dtype`.
  void (*widen)(const std::byte* from, std::byte* to, std::int64_t count);
};

/// An entry of one table, widest first: the order of the tensors in a safetensors file.
const StoredType& stored_type_of(DType dtype);
/// Throws if no type has this name in `format`.
const StoredType& stored_type_named(std::string_view StoredType::* format, std::string_view name);

/// `reals` on the CPU, in bf16 or f16. Throws if one overflows.
Tensor narrowed(const Tensor& reals, DType half);
/// A CPU tensor of the elements that `read` supplies. The caller has checked that the file has them.
Tensor read_elements(const Shape& shape, const StoredType& type, std::endian order,
                     const std::function<void(std::span<std::byte>)>& read);

}  // namespace lamina::detail
