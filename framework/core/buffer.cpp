#include <lamina/core/buffer.hpp>

#include <limits>

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {

std::byte* allocate(Device device, std::size_t count, std::size_t element_bytes) {
  Runtime& owner = runtime(device);
  if (count > std::numeric_limits<std::size_t>::max() / 2 / element_bytes) {
    fail("out of memory on {}: asked for {} elements of {} bytes", device, count, element_bytes);
  }
  return count == 0 ? nullptr : owner.allocate(count * element_bytes);
}

void release(Device device, std::byte* memory) noexcept {
  if (memory != nullptr) runtime(device).release(memory);
}

void copy_bytes(Device to_device, void* to, Device from_device, const void* from, std::size_t bytes) {
  if (bytes == 0 || to == from) return;
  if (!from_device.is_cuda() || from_device == to_device) {
    runtime(to_device).copy(to, from, bytes);
    return;
  }
  if (to_device.is_cuda()) runtime(to_device).wait();
  runtime(from_device).copy(to, from, bytes);
  from_device.synchronize();
}

void check_range(std::size_t offset, std::size_t count, std::size_t size) {
  if (offset > size || count > size - offset) {
    fail("{} elements at offset {} don't fit a buffer of {}", count, offset, size);
  }
}

}  // namespace lamina::detail
