#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include <lamina/core/stream.hpp>

namespace lamina {
namespace detail {

/// Memory on a device, without its type.
struct Region {
  Device device;
  const void* address;
  std::size_t bytes;
};

/// Queues a copy on `stream`, or blocks if that is null.
void copy_region(const Region& to, const Region& from, const Stream* stream);
/// Repeats the host's `element` over `to`, and blocks.
void fill_region(const Region& to, const void* element, std::size_t element_bytes);
void check_range(std::size_t offset, std::size_t count, std::size_t size);
void check_same_size(std::size_t to, std::size_t from);
void check_retyping(const Region& region, std::size_t element_bytes, std::size_t alignment);
[[noreturn]] void refuse_element(Device device, std::size_t index, std::size_t size);

}  // namespace detail

/// Typed, bounds-checked elements on one device that something else owns. A copy that is given no stream
/// follows the work on the main one and is complete when it returns.
template <class T>
  requires std::is_trivially_copyable_v<T>
class BufferView {
  using Mutable = std::remove_const_t<T>;
  static constexpr bool writable = !std::is_const_v<T>;

 public:
  BufferView(Device device, T* data, std::size_t size) : device_(device), data_(data), size_(size) {}
  template <std::same_as<Mutable> U>
    requires(!writable)
  BufferView(const BufferView<U>& other) : BufferView(other.device(), other.data(), other.size()) {}

  Device device() const { return device_; }
  std::size_t size() const { return size_; }
  /// An address on `device()`.
  T* data() const { return data_; }
  /// Throws unless the view is on the CPU and has such an element.
  T& operator[](std::size_t index) const {
    if (device_.is_cuda() || index >= size_) detail::refuse_element(device_, index, size_);
    return data_[index];
  }

  /// `count` elements from `offset` on.
  BufferView view(std::size_t offset, std::size_t count) const {
    detail::check_range(offset, count, size_);
    return {device_, data_ + offset, count};
  }
  /// The same bytes as elements of another type, whose size and alignment they must suit.
  template <class U>
    requires(writable || std::is_const_v<U>)
  BufferView<U> as() const {
    detail::check_retyping(region(), sizeof(U), alignof(U));
    return {device_, reinterpret_cast<U*>(data_), size_ * sizeof(T) / sizeof(U)};
  }

  /// Copies host `values` to the elements from `offset` on.
  void write(std::span<const Mutable> values, std::size_t offset = 0) const
    requires writable
  {
    detail::copy_region(view(offset, values.size()).region(), on_host(values), nullptr);
  }
  void write(const Stream& stream, std::span<const Mutable> values, std::size_t offset = 0) const
    requires writable
  {
    detail::copy_region(view(offset, values.size()).region(), on_host(values), &stream);
  }
  /// Fills host `values` with the elements from `offset` on.
  void read(std::span<Mutable> values, std::size_t offset = 0) const {
    detail::copy_region(on_host(values), view(offset, values.size()).region(), nullptr);
  }
  void read(const Stream& stream, std::span<Mutable> values, std::size_t offset = 0) const {
    detail::copy_region(on_host(values), view(offset, values.size()).region(), &stream);
  }
  /// `source` has this size, on any device, and doesn't overlap this view.
  void copy_from(BufferView<const T> source) const
    requires writable
  {
    detail::copy_region(region(), same_size(source), nullptr);
  }
  void copy_from(const Stream& stream, BufferView<const T> source) const
    requires writable
  {
    detail::copy_region(region(), same_size(source), &stream);
  }
  /// Sets every element.
  void fill(const Mutable& value) const
    requires writable
  {
    detail::fill_region(region(), &value, sizeof(T));
  }
  /// A copy on the host.
  std::vector<Mutable> to_vector() const
    requires(!std::is_same_v<Mutable, bool>)
  {
    std::vector<Mutable> values(size_);
    read(values);
    return values;
  }

 private:
  detail::Region region() const { return {device_, data_, size_ * sizeof(T)}; }
  static detail::Region on_host(std::span<const Mutable> values) {
    return {Device::cpu(), values.data(), values.size_bytes()};
  }
  detail::Region same_size(BufferView<const T> source) const {
    detail::check_same_size(size_, source.size());
    return {source.device(), source.data(), size_ * sizeof(T)};
  }

  Device device_;
  T* data_;
  std::size_t size_;
};

}  // namespace lamina
