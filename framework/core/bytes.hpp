#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include <lamina/core/tensor.hpp>

namespace lamina::detail {

/// Ordered after the work on both devices' main queues, and waits only for data that leaves a GPU. A host
/// source that isn't pinned may be reused as soon as this returns.
void copy_bytes(Device to_device, void* to, Device from_device, const void* from, std::size_t bytes);

/// The address of a tensor's first element, on its device.
std::byte* address_of(const Tensor& tensor);
inline std::size_t bytes_of(const Tensor& tensor) { return tensor.shape().size() * size_of(tensor.dtype()); }

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

/// 0, 1, ..., `count` - 1.
inline std::vector<int> first_numbers(std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace lamina::detail
