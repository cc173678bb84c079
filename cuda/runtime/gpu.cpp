#include "cuda/runtime/gpu.hpp"

#include <unistd.h>

#include "cuda/backend.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

struct Started {
  std::mutex mutex;
  std::vector<Gpu*> gpus = std::vector<Gpu*>(count_gpus());
};

Started& started() {
  static auto* const all = new Started;
  return *all;
}

/// The GPU that holds `address`, or -1.
int gpu_holding(const void* address) {
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "copying to or from the GPU");
  return found.type == cudaMemoryTypeDevice ? found.device : -1;
}

}  // namespace

Runtime& runtime(int index) { return Gpu::get(index); }

Gpu& Gpu::get(int index) {
  const std::scoped_lock lock(started().mutex);
  std::vector<Gpu*>& gpus = started().gpus;
  if (index < 0 || index >= std::ssize(gpus) || gpus[index] == nullptr) {
    require_gpu(index);
    gpus[index] = new Gpu(index);
  }
  return *gpus[index];
}

void Gpu::drain_all_gpus() noexcept {
  for (int index = 0; index < count_gpus(); ++index) {
    std::unique_lock lock(started().mutex);
    Gpu* gpu = started().gpus[index];
    lock.unlock();
    if (gpu != nullptr) gpu->drain_all();
  }
}

Gpu::Gpu(int index) : index_(index) {
  const std::string action = fmt::format("starting GPU {}", index);
  check(cudaSetDevice(index), action);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), action);
  name_ = properties.name;
  identity_ = static_cast<std::int64_t>(
      std::hash<std::string_view>{}({properties.uuid.bytes, sizeof properties.uuid}));
  hardware_ = hardware_of(index);
  total_bytes_ = properties.totalGlobalMem;
  for (cudaStream_t* queue : {&queue_, &allocations_, &releases_})
    check(cudaStreamCreateWithFlags(queue, cudaStreamNonBlocking), action);
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), action);
  pool_ = MemoryPool::make(index);
}

cudaStream_t Gpu::use() const {
  check(cudaSetDevice(index_), "selecting the GPU");
  return queue_;
}

bool Gpu::accelerates(Precision precision) const {
  return (precision != Precision::tf32 && precision != Precision::bf16) || hardware_.architecture >= 80;
}

cudaError_t Gpu::try_allocate(void*& memory, std::size_t bytes) {
  use();
  const std::scoped_lock lock(mutex_);
  if (side_queues_.empty()) return pool_->allocate(memory, bytes, queue_);
  const cudaError_t status = pool_->allocate(memory, bytes, allocations_);
  return status == cudaSuccess ? cudaStreamSynchronize(allocations_) : status;
}

std::byte* Gpu::allocate(std::size_t bytes) {
  if (bytes > total_bytes_) return nullptr;
  void* memory = nullptr;
  // Work in flight may hold memory that is already released, so there is a second try.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const cudaError_t status = try_allocate(memory, bytes);
    if (status != cudaErrorMemoryAllocation) {
      check(status, "allocating on the GPU");
      return static_cast<std::byte*>(memory);
    }
    cudaGetLastError();
    trim();
  }
  return nullptr;
}

// Errors are dropped: at exit, CUDA may have shut down before a global's destructor runs.
void Gpu::release(std::byte* memory) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!side_queues_.empty()) gather_queues();
  pool_->release(memory, side_queues_.empty() ? queue_ : releases_);
}

std::byte* Gpu::allocate_pinned(std::size_t bytes) {
  if (bytes / sysconf(_SC_PAGESIZE) > static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES))) return nullptr;
  use();
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocPortable);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "pinning host memory");
  return static_cast<std::byte*>(memory);
}

void Gpu::release_pinned(std::byte* memory) noexcept {
  drain_all_gpus();
  cudaFreeHost(memory);
}

std::size_t Gpu::held_bytes() {
  const std::scoped_lock lock(mutex_);
  return pool_->held_bytes();
}

std::size_t Gpu::free_bytes() {
  use();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measuring the GPU's memory");
  return free;
}

void Gpu::trim() {
  use();
  check(drain_all(), "waiting for the GPU");
  const std::scoped_lock lock(mutex_);
  check(pool_->trim(), "handing memory back to the GPU");
}

std::shared_ptr<CUstream_st> Gpu::new_queue() {
  constexpr const char* action = "making a stream";
  use();
  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), action);
  std::shared_ptr<CUstream_st> queue(created, [this](cudaStream_t finished) {
    cudaStreamSynchronize(finished);
    const std::scoped_lock lock(mutex_);
    std::erase(side_queues_, finished);
    cudaStreamDestroy(finished);
  });
  const std::scoped_lock lock(mutex_);
  side_queues_.push_back(created);
  // Earlier buffers were allocated in the main queue's order.
  check(link(queue_, created), action);
  return queue;
}

void Gpu::copy(void* to, const void* from, std::size_t bytes, Queue queue) {
  use();
  // A plain copy can't reach into another GPU's pool.
  const int receiver = count_gpus() > 1 ? gpu_holding(to) : -1;
  const int sender = receiver >= 0 ? gpu_holding(from) : -1;
  check(sender >= 0 && sender != receiver ? cudaMemcpyPeerAsync(to, receiver, from, sender, bytes, queue)
                                          : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue),
        "copying to or from the GPU");
}

void Gpu::set(void* to, int byte, std::size_t bytes, Queue queue) {
  use();
  check(cudaMemsetAsync(to, byte, bytes, queue), "filling memory on the GPU");
}

void Gpu::call(void (*function)(void*), void* context, Queue queue) {
  use();
  check(cudaLaunchHostFunc(queue, function, context), "queueing a call to the host");
}

void Gpu::order(Queue first, Queue second) {
  use();
  const std::scoped_lock lock(mutex_);
  check(link(first, second), "making one stream wait for another");
}

void Gpu::drain(Queue queue) {
  use();
  check(cudaStreamSynchronize(queue), "waiting for the GPU");
}

cudaError_t Gpu::link(Queue first, Queue second) noexcept {
  const cudaError_t status = cudaEventRecord(event_, first);
  return status == cudaSuccess ? cudaStreamWaitEvent(second, event_, cudaEventWaitDefault) : status;
}

void Gpu::gather_queues() noexcept {
  link(queue_, releases_);
  for (cudaStream_t side : side_queues_) link(side, releases_);
}

cudaError_t Gpu::drain_all() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    gather_queues();
  }
  const cudaError_t status = cudaStreamSynchronize(releases_);
  // The pool counts memory as unused only once the queue that released it has been waited for.
  return status == cudaSuccess ? cudaStreamSynchronize(queue_) : status;
}

}  // namespace lamina::detail::cuda
