#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <lamina/core/exchange_buffer.hpp>

#ifdef __CUDACC__
#define LAMINA_HOST_DEVICE __host__ __device__
#else
#define LAMINA_HOST_DEVICE
#endif

namespace lamina {
namespace detail {

template <class T>
struct Maybe {
  T value;
  bool present;
};

}  // namespace detail

/// A kernel's argument for a `ValueBuffer`. Threads past its end have no value and can put none.
template <class T, Direction direction>
class ThreadValues {
 public:
  /// Moves the value of `thread` to `value`, if it has one.
  LAMINA_HOST_DEVICE bool take(std::size_t thread, T& value) const
    requires(direction != Direction::to_host)
  {
    if (thread >= size_ || !entries_[thread].present) return false;
    value = entries_[thread].value;
    entries_[thread].present = false;
    return true;
  }
  /// Sets the value of `thread`, and says whether there was a place for it.
  LAMINA_HOST_DEVICE bool put(std::size_t thread, const T& value) const
    requires(direction != Direction::to_device)
  {
    if (thread >= size_) return false;
    entries_[thread].value = value;
    entries_[thread].present = true;
    return true;
  }

#ifdef __CUDACC__
  /// The calling thread's number in its launch: block by block, and x fastest.
  __device__ static std::size_t thread() {
    const std::size_t block = (std::size_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  __device__ bool take(T& value) const
    requires(direction != Direction::to_host)
  {
    return take(thread(), value);
  }
  __device__ bool put(const T& value) const
    requires(direction != Direction::to_device)
  {
    return put(thread(), value);
  }
#endif

 private:
  template <detail::Storable, Direction>
  friend class ValueBuffer;
  ThreadValues(detail::Maybe<T>* entries, std::size_t size) : entries_(entries), size_(size) {}

  detail::Maybe<T>* entries_;
  std::size_t size_;
};

/// One optional value for each thread of a launch, all absent at first. It is lent like an
/// `ExchangeBuffer`, and a `to_host` one starts every loan empty.
template <detail::Storable T, Direction direction>
class ValueBuffer {
  using Entry = detail::Maybe<T>;
  using Entries = ExchangeBuffer<Entry, direction>;
  static constexpr bool host_writes = direction != Direction::to_host;
  static constexpr bool host_reads = direction != Direction::to_device;

 public:
  /// Converts to the kernel's argument, for as long as it lives.
  class [[nodiscard]] Lent {
   public:
    ThreadValues<T, direction> values() const {
      // Taking marks the twin's entry, even where nothing is copied back.
      return {const_cast<Entry*>(loan_.data()), loan_.size()};
    }
    operator ThreadValues<T, direction>() const { return values(); }

   private:
    friend ValueBuffer;
    template <class... Queue>
    explicit Lent(Entries& entries, const Queue&... stream) : loan_(entries.lend(stream...)) {}

    Loan<typename Entries::DeviceElement> loan_;
  };

  ValueBuffer(Device device, std::size_t threads) : entries_(device, threads) {}

  Device device() const { return entries_.device(); }
  std::size_t size() const { return entries_.size(); }

  /// Gives `thread` a value, or none.
  void set(std::size_t thread, const std::optional<T>& value)
    requires host_writes
  {
    assign(host()[thread], value);
  }
  /// The same for every thread.
  void fill(const std::optional<T>& value)
    requires host_writes
  {
    for (Entry& entry : entries_.host()) assign(entry, value);
  }
  /// What `thread` left, if anything.
  std::optional<T> get(std::size_t thread)
    requires host_reads
  {
    const Entry& entry = host()[thread];
    return entry.present ? std::optional(entry.value) : std::nullopt;
  }
  /// The threads that have a value, in order, each with its value.
  std::vector<std::pair<std::size_t, T>> entries()
    requires host_reads
  {
    std::vector<std::pair<std::size_t, T>> found;
    const std::span<const Entry> all = entries_.host();
    for (std::size_t thread = 0; thread < all.size(); ++thread) {
      if (all[thread].present) found.emplace_back(thread, all[thread].value);
    }
    return found;
  }

  /// As for an `ExchangeBuffer`.
  Lent lend() { return Lent(entries_); }
  Lent lend(const Stream& stream) { return Lent(entries_, stream); }

 private:
  BufferView<typename Entries::HostElement> host() { return {Device::cpu(), entries_.host().data(), size()}; }
  static void assign(Entry& entry, const std::optional<T>& value) {
    entry.present = value.has_value();
    if (value) entry.value = *value;
  }

  Entries entries_;
};

}  // namespace lamina

#undef LAMINA_HOST_DEVICE
