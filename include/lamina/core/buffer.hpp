#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <lamina/core/device.hpp>

namespace lamina {
namespace detail {

std::byte* allocate(Device device, std::size_t count, std::size_t element_bytes);
void release(Device device, std::byte* memory) noexcept;
/// Ordered after the work queued on both devices. Host memory may be reused as soon as this returns.
void copy_bytes(Device to_device, void* to, Device from_device, const void* from, std::size_t bytes);
void check_range(std::size_t offset, std::size_t count, std::size_t size);

}  // namespace detail

/// Owned, typed, bounds-checked memory on one device.
template <class T>
  requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  Buffer() = default;
  /// `size` elements whose values are unspecified.
  Buffer(Device device, std::size_t size)
      : device_(device),
        data_(reinterpret_cast<T*>(detail::allocate(device, size, sizeof(T)))),
        size_(size) {}
  Buffer(Device device, std::span<const T> values) : Buffer(device, values.size()) { write(values); }

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  Buffer(Buffer&& other) noexcept
      : device_(other.device_),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { detail::release(device_, reinterpret_cast<std::byte*>(data_)); }

  Device device() const { return device_; }
  std::size_t size() const { return size_; }
  /// An address on `device()`.
  T* data() { return data_; }
  const T* data() const { return data_; }

  /// Copies host `values` to the elements from `offset` on.
  void write(std::span<const T> values, std::size_t offset = 0) {
    detail::check_range(offset, values.size(), size_);
    detail::copy_bytes(device_, data_ + offset, Device::cpu(), values.data(), values.size_bytes());
  }
  /// Fills host `values` with the elements from `offset` on.
  void read(std::span<T> values, std::size_t offset = 0) const {
    detail::check_range(offset, values.size(), size_);
    detail::copy_bytes(Device::cpu(), values.data(), device_, data_ + offset, values.size_bytes());
  }
  std::vector<T> to_vector() const
    requires(!std::is_same_v<T, bool>)
  {
    std::vector<T> values(size_);
    read(values);
    return values;
  }

 private:
  Device device_ = Device::cpu();
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace lamina
