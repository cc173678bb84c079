#include "cuda/gpu.hpp"

#include <limits>
#include <map>
#include <mutex>

#include "cuda/backend.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

struct Census {
  int gpus = 0;
  cudaError_t status = cudaGetDeviceCount(&gpus);
};

const Census& census() {
  static const Census taken;
  return taken;
}

void require_gpu(int index) {
  if (index >= 0 && index < count_gpus()) return;
  if (census().status == cudaErrorInsufficientDriver) {
    fail("no GPU can be used: the NVIDIA driver is missing, or too old for CUDA {}", CUDART_VERSION / 1000);
  }
  check(census().status, "no GPU can be used");
  fail("there is no GPU {}: this machine has {}", index, count_gpus());
}

}  // namespace

int count_gpus() { return census().status == cudaSuccess ? census().gpus : 0; }
Runtime& runtime(int index) { return Gpu::get(index); }

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  fail("{}: {}", action, cudaGetErrorString(status));
}

Gpu& Gpu::get(int index) {
  static std::mutex mutex;
  static auto* const gpus = new std::map<int, Gpu*>;
  require_gpu(index);
  const std::scoped_lock lock(mutex);
  Gpu*& gpu = (*gpus)[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

Gpu::Gpu(int index) : index_(index) {
  const std::string action = fmt::format("starting GPU {}", index);
  check(cudaSetDevice(index), action);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), action);
  name_ = properties.name;
  hardware_ = {properties.major * 10 + properties.minor, properties.multiProcessorCount,
               static_cast<int>(properties.sharedMemPerBlockOptin)};
  check(cudaStreamCreateWithFlags(&queue_, cudaStreamNonBlocking), action);

  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location = {cudaMemLocationTypeDevice, index};
  check(cudaMemPoolCreate(&pool_, &pool), action);
  std::uint64_t keep_all = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all), action);

  check(cudaHostAlloc(reinterpret_cast<void**>(&fault_), sizeof *fault_, cudaHostAllocMapped), action);
  *fault_ = 0;
}

cudaStream_t Gpu::use() const {
  check(cudaSetDevice(index_), "selecting the GPU");
  return queue_;
}

bool Gpu::accelerates(Precision precision) const {
  return precision == Precision::f32 || precision == Precision::f64 || hardware_.architecture >= 80;
}

std::byte* Gpu::allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, use());
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    fail("out of memory on cuda:{}: asked for {} bytes, but {} are free", index_, bytes, free);
  }
  check(status, "allocating on the GPU");
  return static_cast<std::byte*>(memory);
}

// Errors are dropped: at exit, CUDA may have shut down before a global's destructor runs.
void Gpu::release(std::byte* memory) noexcept { cudaFreeAsync(memory, queue_); }

void Gpu::copy(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, use()), "copying to or from the GPU");
}

void Gpu::wait() { check(cudaStreamSynchronize(use()), "waiting for the GPU"); }

}  // namespace lamina::detail::cuda
