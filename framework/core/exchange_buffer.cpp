#include <lamina/core/exchange_buffer.hpp>

#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {

Exchange::Exchange(Device device, Direction direction, std::size_t count, std::size_t element_bytes)
    : direction_(direction),
      twin_(device, Allocation::Kind::pooled, count, element_bytes),
      host_(device, Allocation::Kind::pinned, count, element_bytes) {
  std::fill_n(host_.data(), host_.bytes(), std::byte{});
}

std::byte* Exchange::host() {
  if (lent_) fail("the host can't use a buffer while it is lent; end the loan's scope first");
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  if (const std::optional<Stream> stream = std::exchange(pending_, std::nullopt)) stream->synchronize();
  return host_.data();
}

std::byte* Exchange::lend(const std::optional<Stream>& stream) {
  if (lent_) fail("this buffer is already lent");
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  const Stream next = stream.value_or(Stream::main(device()));
  if (next.device() != device())
    fail("a buffer on {} can't be lent to a stream on {}", device(), next.device());
  if (pending_ && *pending_ != next) next.wait_for(*pending_);
  pending_ = next;

  if (direction_ != Direction::to_host) {
    copy_region({device(), twin_.data(), bytes()}, {Device::cpu(), host_.data(), bytes()}, &next);
  } else if (bytes() > 0) {
    runtime(device()).set(twin_.data(), 0, bytes(), next.handle());
  }
  blocking_ = !stream;
  if (blocking_) next.synchronize();
  lent_ = true;
  return twin_.data();
}

void Exchange::give_back() noexcept {
  lent_ = false;
  try {
    if (direction_ != Direction::to_device) {
      copy_region({Device::cpu(), host_.data(), bytes()}, {device(), twin_.data(), bytes()}, &*pending_);
    }
    if (blocking_) host();
  } catch (...) {
    error_ = std::current_exception();
  }
}

}  // namespace lamina::detail
