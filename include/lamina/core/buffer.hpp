#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <lamina/core/buffer_view.hpp>

namespace lamina {
class Tensor;
namespace detail {

/// Owned bytes, aligned to 256: a device's own, or host memory that is pinned for it. Or borrowed ones.
class Allocation {
 public:
  enum class Kind : std::uint8_t { pooled, pinned, borrowed };

  Allocation() = default;
  Allocation(Device device, Kind kind, std::size_t count, std::size_t element_bytes);
  Allocation(Device device, void* borrowed, std::size_t bytes)
      : device_(device), kind_(Kind::borrowed), data_(static_cast<std::byte*>(borrowed)), bytes_(bytes) {}
  Allocation(Allocation&& other) noexcept
      : device_(other.device_),
        kind_(other.kind_),
        data_(std::exchange(other.data_, nullptr)),
        bytes_(std::exchange(other.bytes_, 0)) {}
  Allocation& operator=(Allocation&& other) noexcept {
    Allocation taken(std::move(other));
    std::swap(device_, taken.device_);
    std::swap(kind_, taken.kind_);
    std::swap(data_, taken.data_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }
  ~Allocation();

  Device device() const { return device_; }
  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Device device_ = Device::cpu();
  Kind kind_ = Kind::pooled;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

template <class T>
concept Storable = std::is_trivially_copyable_v<T> && !std::is_const_v<T> && alignof(T) <= 256;

}  // namespace detail

/// Owned, typed, bounds-checked memory on one device. Its copies are those of `BufferView`. It may be
/// destroyed while work on a `Stream` still uses it.
template <detail::Storable T>
class Buffer {
 public:
  Buffer() = default;
  /// `size` elements whose values are unspecified.
  Buffer(Device device, std::size_t size)
      : memory_(device, detail::Allocation::Kind::pooled, size, sizeof(T)) {}
  Buffer(Device device, std::size_t size, const T& value) : Buffer(device, size) { fill(value); }
  Buffer(Device device, std::span<const T> values) : Buffer(device, values.size()) { write(values); }

  Device device() const { return memory_.device(); }
  std::size_t size() const { return memory_.bytes() / sizeof(T); }
  /// An address on `device()`.
  T* data() { return reinterpret_cast<T*>(memory_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(memory_.data()); }

  /// All the elements, or `count` of them from `offset` on.
  BufferView<T> view() { return {device(), data(), size()}; }
  BufferView<const T> view() const { return {device(), data(), size()}; }
  BufferView<T> view(std::size_t offset, std::size_t count) { return view().view(offset, count); }
  BufferView<const T> view(std::size_t offset, std::size_t count) const { return view().view(offset, count); }
  operator BufferView<const T>() const { return view(); }

  void write(std::span<const T> values, std::size_t offset = 0) { view().write(values, offset); }
  void write(const Stream& stream, std::span<const T> values, std::size_t offset = 0) {
    view().write(stream, values, offset);
  }
  void read(std::span<T> values, std::size_t offset = 0) const { view().read(values, offset); }
  void read(const Stream& stream, std::span<T> values, std::size_t offset = 0) const {
    view().read(stream, values, offset);
  }
  void copy_from(BufferView<const T> source) { view().copy_from(source); }
  void copy_from(const Stream& stream, BufferView<const T> source) { view().copy_from(stream, source); }
  void fill(const T& value) { view().fill(value); }
  std::vector<T> to_vector() const
    requires(!std::is_same_v<T, bool>)
  {
    return view().to_vector();
  }

 private:
  friend class Tensor;
  detail::Allocation memory_;
};

/// Host memory that a device can copy while the host goes on. It converts to `std::span`. Destroying it
/// waits for the device's streams.
template <detail::Storable T>
class PinnedBuffer {
 public:
  PinnedBuffer() = default;
  /// `size` elements whose values are unspecified. For the CPU this is ordinary memory.
  PinnedBuffer(Device device, std::size_t size)
      : memory_(device, detail::Allocation::Kind::pinned, size, sizeof(T)) {}

  std::size_t size() const { return memory_.bytes() / sizeof(T); }
  T* data() { return reinterpret_cast<T*>(memory_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(memory_.data()); }
  T* begin() { return data(); }
  T* end() { return data() + size(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  /// Throws unless there is such an element.
  T& operator[](std::size_t index) { return BufferView(Device::cpu(), data(), size())[index]; }
  const T& operator[](std::size_t index) const { return BufferView(Device::cpu(), data(), size())[index]; }

 private:
  detail::Allocation memory_;
};

}  // namespace lamina
