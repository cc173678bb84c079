#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "cuda/hardware.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail::cuda {

/// Throws "`action`: CUDA's message" unless `status` is success.
void check(cudaError_t status, std::string_view action);

/// One GPU, with Lamina's queue and memory pool on it.
class Gpu final : public Runtime {
 public:
  static Gpu& get(int index);

  const Hardware& hardware() const { return hardware_; }
  /// Makes this the calling thread's GPU, and gives its queue.
  cudaStream_t use() const;

  std::string name() const override { return name_; }
  bool accelerates(Precision precision) const override;
  std::byte* allocate(std::size_t bytes) override;
  void release(std::byte* memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void wait() override;
  std::int64_t* fault_word() override { return fault_; }

 private:
  explicit Gpu(int index);

  int index_;
  std::string name_;
  Hardware hardware_{};
  cudaStream_t queue_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::int64_t* fault_ = nullptr;
};

}  // namespace lamina::detail::cuda
