#include "cuda/runtime/memory_pool.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "cuda/runtime/cards.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cuda {
namespace {

class DriverPool final : public MemoryPool {
 public:
  explicit DriverPool(int index) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, index};
    check(cudaMemPoolCreate(&pool_, &properties), "making a memory pool");
    std::uint64_t keep_all = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all), "making a memory pool");
  }

  cudaError_t allocate(void*& memory, std::size_t bytes, cudaStream_t stream) override {
    return cudaMallocFromPoolAsync(&memory, bytes, pool_, stream);
  }
  void release(void* memory, cudaStream_t stream) noexcept override { cudaFreeAsync(memory, stream); }
  std::size_t held_bytes() const override {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes), "measuring the pool");
    return bytes;
  }
  cudaError_t trim() override { return cudaMemPoolTrimTo(pool_, 0); }

 private:
  cudaMemPool_t pool_ = nullptr;
};

/// Blocks from cudaMalloc, which are kept because cudaFree waits for the whole GPU.
class BlockPool final : public MemoryPool {
 public:
  cudaError_t allocate(void*& memory, std::size_t bytes, cudaStream_t stream) override {
    // Few sizes, so that blocks find a new use.
    bytes = round_up(bytes, std::clamp<std::size_t>(std::bit_floor(bytes) / 8, 512, 32 << 20));
    for (auto [idle, end] = idle_.equal_range(bytes); idle != end; ++idle) {
      const Block& block = blocks_.at(idle->second);
      if (block.stream != stream && cudaEventQuery(block.released) != cudaSuccess) continue;
      memory = idle_.extract(idle).mapped();
      return cudaSuccess;
    }
    if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess) return status;
    held_ += bytes;
    return cudaEventCreateWithFlags(&(blocks_[memory] = {bytes}).released, cudaEventDisableTiming);
  }

  void release(void* memory, cudaStream_t stream) noexcept override {
    Block& block = blocks_[memory];
    cudaEventRecord(block.released, block.stream = stream);
    idle_.emplace(block.bytes, memory);
  }

  std::size_t held_bytes() const override { return held_; }

  cudaError_t trim() override {
    cudaError_t status = cudaSuccess;
    for (const auto& [bytes, memory] : std::exchange(idle_, {})) {
      cudaEventDestroy(blocks_.extract(memory).mapped().released);
      status = std::max(status, cudaFree(memory));
      held_ -= bytes;
    }
    return status;
  }

 private:
  struct Block {
    std::size_t bytes = 0;
    cudaEvent_t released = nullptr;
    cudaStream_t stream = nullptr;
  };
  std::map<void*, Block> blocks_;
  std::multimap<std::size_t, void*> idle_;
  std::size_t held_ = 0;
};

}  // namespace

std::unique_ptr<MemoryPool> MemoryPool::make(int index) {
  if (has_memory_pools(index)) return std::make_unique<DriverPool>(index);
  return std::make_unique<BlockPool>();
}

}  // namespace lamina::detail::cuda
