#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <lamina/core/stream.hpp>

namespace lamina::detail {

/// What core/ needs of a device: memory, copies and ordered queues of work.
class Runtime {
 public:
  using Queue = CUstream_st*;

  Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  virtual std::string name() const = 0;
  /// Equal in all processes that use this GPU, and in no others.
  virtual std::int64_t identity() const { return 0; }
  virtual bool accelerates(Precision precision) const = 0;

  /// Aligned to 256 bytes and usable on every queue, or null if there is no room.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// The memory is reused only after the work that is now on any queue.
  virtual void release(std::byte* memory) noexcept = 0;
  /// The same for host memory that this device copies without staging.
  virtual std::byte* allocate_pinned(std::size_t bytes) = 0;
  virtual void release_pinned(std::byte* memory) noexcept = 0;
  virtual std::size_t held_bytes() = 0;
  virtual std::size_t free_bytes() = 0;
  virtual void trim() = 0;

  virtual Queue main_queue() = 0;
  virtual std::shared_ptr<CUstream_st> new_queue() = 0;
  /// Queues a copy between this device and any other memory. A host source that isn't pinned may be
  /// reused at once.
  virtual void copy(void* to, const void* from, std::size_t bytes, Queue queue) = 0;
  virtual void set(void* to, int byte, std::size_t bytes, Queue queue) = 0;
  /// Queues a call on the host, which must neither throw nor use the device.
  virtual void call(void (*function)(void*), void* context, Queue queue) = 0;
  /// Makes `second`, which may be another GPU's, wait for what `first` holds now.
  virtual void order(Queue first, Queue second) = 0;
  virtual void drain(Queue queue) = 0;
  void wait() { drain(main_queue()); }

  /// In live buffers, now and at most.
  std::atomic<std::size_t> used_bytes = 0;
  std::atomic<std::size_t> peak_bytes = 0;
};

// Defined where the backends are named. Runtimes are never destroyed, so globals may own buffers.
Runtime& runtime(Device device);
int count_gpus();
/// Why that GPU can't be used, unless it can.
std::optional<std::string> gpu_obstacle(int index);

}  // namespace lamina::detail
