#include <lamina/core/buffer_view.hpp>

#include <algorithm>
#include <cstdint>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {
namespace {

std::uintptr_t start_of(const Region& region) { return reinterpret_cast<std::uintptr_t>(region.address); }

void check_stream(const Stream& stream, Device to, Device from) {
  const Device device = stream.device();
  if ((device != to && device != from) || device.is_cuda() != (to.is_cuda() || from.is_cuda())) {
    fail("a stream on {} can't copy from {} to {}", device, from, to);
  }
}

}  // namespace

void copy_bytes(Device to_device, void* to, Device from_device, const void* from, std::size_t bytes) {
  if (bytes == 0 || to == from) return;
  const bool leaves_gpu = from_device.is_cuda() && from_device != to_device;
  if (leaves_gpu && to_device.is_cuda()) runtime(to_device).wait();
  Runtime& copier = runtime(leaves_gpu ? from_device : to_device);
  copier.copy(to, from, bytes, copier.main_queue());
  if (leaves_gpu) from_device.synchronize();
}

void copy_region(const Region& to, const Region& from, const Stream* stream) {
  if (stream != nullptr) check_stream(*stream, to.device, from.device);
  if (to.bytes == 0 || to.address == from.address) return;
  if (to.device == from.device && start_of(to) < start_of(from) + to.bytes &&
      start_of(from) < start_of(to) + to.bytes) {
    fail("the source and the destination of a copy overlap");
  }
  void* destination = const_cast<void*>(to.address);
  if (stream != nullptr) {
    runtime(stream->device()).copy(destination, from.address, to.bytes, stream->handle());
    return;
  }
  copy_bytes(to.device, destination, from.device, from.address, to.bytes);
  runtime(to.device).wait();
}

void fill_region(const Region& to, const void* element, std::size_t element_bytes) {
  if (to.bytes == 0) return;
  auto* start = static_cast<std::byte*>(const_cast<void*>(to.address));
  copy_bytes(to.device, start, Device::cpu(), element, element_bytes);
  // Doubling what is already there needs neither a kernel nor a second buffer.
  for (std::size_t done = element_bytes; done < to.bytes; done *= 2) {
    copy_bytes(to.device, start + done, to.device, start, std::min(done, to.bytes - done));
  }
  runtime(to.device).wait();
}

void check_range(std::size_t offset, std::size_t count, std::size_t size) {
  if (offset > size || count > size - offset) {
    fail("{} elements at offset {} don't fit a buffer of {}", count, offset, size);
  }
}

void check_same_size(std::size_t to, std::size_t from) {
  if (to != from) fail("can't copy {} elements into {}; take a view of the same size", from, to);
}

void check_retyping(const Region& region, std::size_t element_bytes, std::size_t alignment) {
  if (region.bytes % element_bytes != 0) {
    fail("a view of {} bytes can't hold elements of {} bytes", region.bytes, element_bytes);
  }
  if (start_of(region) % alignment != 0) fail("the view's start isn't aligned to {} bytes", alignment);
}

void refuse_element(Device device, std::size_t index, std::size_t size) {
  if (device.is_cuda()) fail("the host can't index memory on {}; copy it with read()", device);
  fail("there is no element {} in a buffer of {}", index, size);
}

}  // namespace lamina::detail
