#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <lamina/core/buffer.hpp>
#include <lamina/core/error.hpp>

namespace lamina {

/// Which way data travels between the host and a kernel.
enum class Direction : std::uint8_t { to_device, to_host, both };

namespace detail {

/// An exchange buffer without its types.
class Exchange {
 public:
  Exchange(Device device, Direction direction, std::size_t count, std::size_t element_bytes);

  Device device() const { return twin_.device(); }
  std::size_t bytes() const { return twin_.bytes(); }
  std::byte* host();
  /// Without a stream, this and the matching `give_back` block.
  std::byte* lend(const std::optional<Stream>& stream);
  void give_back() noexcept;

 private:
  Direction direction_;
  Allocation twin_;
  Allocation host_;
  bool lent_ = false;
  bool blocking_ = false;
  /// Where the last loan's copies may still be on their way.
  std::optional<Stream> pending_;
  /// What `give_back` couldn't throw.
  std::exception_ptr error_;
};

}  // namespace detail

/// The device's side of an exchange buffer, for as long as it lives. `T` is const if the data only goes to
/// the device. Its end sends the data back, if the direction says so.
template <class T>
class [[nodiscard]] Loan {
 public:
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { exchange_->give_back(); }

  /// An address on the device.
  T* data() const { return data_; }
  std::size_t size() const { return exchange_->bytes() / sizeof(T); }
  BufferView<T> view() const { return {exchange_->device(), data_, size()}; }

 private:
  template <detail::Storable, Direction>
  friend class ExchangeBuffer;
  Loan(std::shared_ptr<detail::Exchange> exchange, const std::optional<Stream>& stream)
      : exchange_(std::move(exchange)), data_(reinterpret_cast<T*>(exchange_->lend(stream))) {}

  std::shared_ptr<detail::Exchange> exchange_;
  T* data_;
};

/// Pinned host memory with a twin on a device, which a kernel borrows. The host's side starts as zero bytes,
/// and so does the twin of a `to_host` buffer at every loan.
template <detail::Storable T, Direction direction>
class ExchangeBuffer {
 public:
  using HostElement = std::conditional_t<direction == Direction::to_host, const T, T>;
  using DeviceElement = std::conditional_t<direction == Direction::to_device, const T, T>;

  ExchangeBuffer(Device device, std::size_t size)
      : exchange_(std::make_shared<detail::Exchange>(device, direction, size, sizeof(T))) {}
  ExchangeBuffer(ExchangeBuffer&&) noexcept = default;
  ExchangeBuffer& operator=(ExchangeBuffer&&) noexcept = default;

  Device device() const { return exchange()->device(); }
  std::size_t size() const { return exchange()->bytes() / sizeof(T); }
  /// Waits for the last loan's copies, and throws during a loan. The span is good until the next one.
  std::span<HostElement> host() { return {reinterpret_cast<T*>(exchange()->host()), size()}; }

  /// For work on the main stream. The loan's start and its end both wait.
  Loan<DeviceElement> lend() { return {exchange(), std::nullopt}; }
  /// For work on `stream`. Nothing waits until `host()`.
  Loan<DeviceElement> lend(const Stream& stream) { return {exchange(), stream}; }

 private:
  const std::shared_ptr<detail::Exchange>& exchange() const {
    if (!exchange_) throw Error("this buffer has been moved from");
    return exchange_;
  }

  std::shared_ptr<detail::Exchange> exchange_;
};

}  // namespace lamina
