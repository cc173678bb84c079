#pragma once

#include <cstddef>
#include <cstdint>

#include <lamina/core/tensor.hpp>

namespace lamina::detail {

/// The address of a tensor's first element, on its device.
std::byte* address_of(const Tensor& tensor);
inline std::size_t bytes_of(const Tensor& tensor) { return tensor.shape().size() * size_of(tensor.dtype()); }

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

}  // namespace lamina::detail
