#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

namespace lamina::detail::cuda {

/// Keeps a GPU's released memory for reuse, in the order of streams. Its owner serialises the calls.
class MemoryPool {
 public:
  /// CUDA's own pool where the GPU has those, as a virtual one may not, and otherwise Lamina's.
  static std::unique_ptr<MemoryPool> make(int index);
  virtual ~MemoryPool() = default;

  /// For work that follows on `stream`.
  virtual cudaError_t allocate(void*& memory, std::size_t bytes, cudaStream_t stream) = 0;
  /// It is free after the work that is now on `stream`.
  virtual void release(void* memory, cudaStream_t stream) noexcept = 0;
  virtual std::size_t held_bytes() const = 0;
  /// Hands back what is free. All streams must have been waited for.
  virtual cudaError_t trim() = 0;
};

}  // namespace lamina::detail::cuda
