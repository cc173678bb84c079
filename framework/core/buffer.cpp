#include <lamina/core/buffer.hpp>

#include <limits>

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {

Allocation::Allocation(Device device, Kind kind, std::size_t count, std::size_t element_bytes)
    : device_(device), kind_(kind), bytes_(count * element_bytes) {
  Runtime& owner = runtime(device);
  if (count == 0) return;
  const bool pinned = kind == Kind::pinned;
  const bool countable = count <= std::numeric_limits<std::size_t>::max() / 2 / element_bytes;
  if (countable) data_ = pinned ? owner.allocate_pinned(bytes_) : owner.allocate(bytes_);
  if (data_ == nullptr) {
    const Device home = pinned ? Device::cpu() : device;
    fail("out of memory on {}: asked for {} bytes, but {} are free", home,
         countable ? std::to_string(bytes_) : fmt::format("{} x {}", count, element_bytes),
         runtime(home).free_bytes());
  }
  if (pinned) return;
  const std::size_t used = owner.used_bytes += bytes_;
  std::size_t peak = owner.peak_bytes;
  while (peak < used && !owner.peak_bytes.compare_exchange_weak(peak, used)) {
  }
}

Allocation::~Allocation() {
  if (data_ == nullptr || kind_ == Kind::borrowed) return;
  Runtime& owner = runtime(device_);
  if (kind_ == Kind::pinned) {
    owner.release_pinned(data_);
    return;
  }
  owner.used_bytes -= bytes_;
  owner.release(data_);
}

}  // namespace lamina::detail
