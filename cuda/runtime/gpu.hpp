#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <vector>

#include "cuda/runtime/cards.hpp"
#include "cuda/runtime/memory_pool.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail::cuda {

/// One GPU, with Lamina's queues and memory pool on it.
class Gpu final : public Runtime {
 public:
  static Gpu& get(int index);
  /// Waits for every queue of every GPU in use.
  static void drain_all_gpus() noexcept;

  Device device() const { return Device::cuda(index_); }
  const Hardware& hardware() const { return hardware_; }
  /// Makes this the calling thread's GPU, and gives its main queue.
  cudaStream_t use() const;

  std::string name() const override { return name_; }
  std::int64_t identity() const override { return identity_; }
  bool accelerates(Precision precision) const override;

  std::byte* allocate(std::size_t bytes) override;
  void release(std::byte* memory) noexcept override;
  std::byte* allocate_pinned(std::size_t bytes) override;
  void release_pinned(std::byte* memory) noexcept override;
  std::size_t held_bytes() override;
  std::size_t free_bytes() override;
  void trim() override;

  Queue main_queue() override { return use(); }
  std::shared_ptr<CUstream_st> new_queue() override;
  void copy(void* to, const void* from, std::size_t bytes, Queue queue) override;
  void set(void* to, int byte, std::size_t bytes, Queue queue) override;
  void call(void (*function)(void*), void* context, Queue queue) override;
  void order(Queue first, Queue second) override;
  void drain(Queue queue) override;

 private:
  explicit Gpu(int index);
  cudaError_t try_allocate(void*& memory, std::size_t bytes);
  cudaError_t drain_all() noexcept;
  // The caller of these two holds `mutex_`.
  cudaError_t link(Queue first, Queue second) noexcept;
  /// Makes `releases_` wait for all other queues.
  void gather_queues() noexcept;

  int index_;
  std::string name_;
  std::int64_t identity_ = 0;
  Hardware hardware_{};
  std::size_t total_bytes_ = 0;
  cudaStream_t queue_ = nullptr;

  std::mutex mutex_;
  std::unique_ptr<MemoryPool> pool_;
  std::vector<cudaStream_t> side_queues_;
  // While there are side queues, memory comes and goes on these two, so that no work waits for another's.
  cudaStream_t allocations_ = nullptr;
  cudaStream_t releases_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

}  // namespace lamina::detail::cuda
