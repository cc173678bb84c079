#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include <lamina/core/device.hpp>

namespace lamina::detail {

/// What core/ needs of a device: memory, copies and one ordered queue of work.
class Runtime {
 public:
  Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  virtual std::string name() const = 0;
  virtual bool accelerates(Precision precision) const = 0;
  /// Aligned to 256 bytes.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void release(std::byte* memory) noexcept = 0;
  /// Queues a copy between this device and any other memory. A host source may be reused at once.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
  /// A word that both the host and steps can reach, where a step reports an index out of range.
  virtual std::int64_t* fault_word() = 0;
};

// Defined where the backends are named. Runtimes are never destroyed, so globals may own buffers.
Runtime& runtime(Device device);
int count_gpus();

/// A code for the upper half of the fault word; the lower half holds the offending index.
std::int64_t fault_code(const std::string& what, std::int64_t limit);
/// Throws, once, if a step on this runtime has reported a fault.
void throw_if_faulted(Runtime& runtime);

}  // namespace lamina::detail
