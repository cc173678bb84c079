#include <lamina/cuda/kernel.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "cuda/engines/custom.hpp"
#include "cuda/runtime/gpu.hpp"
#include "cuda/runtime/kernel_name.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

using cuda::check;

cudaKernel_t find_kernel(cudaLibrary_t library, const std::string& name) {
  const std::string action = "looking up kernel " + name;
  cudaKernel_t kernel = nullptr;
  if (cudaLibraryGetKernel(&kernel, library, name.c_str()) == cudaSuccess) return kernel;
  cudaGetLastError();

  unsigned count = 0;
  check(cudaLibraryGetKernelCount(&count, library), action);
  std::vector<cudaKernel_t> kernels(count);
  if (count > 0) check(cudaLibraryEnumerateKernels(kernels.data(), count, library), action);
  std::vector<std::string> names;
  std::vector<std::string> matches;
  for (cudaKernel_t candidate : kernels) {
    const char* symbol = nullptr;
    check(cudaFuncGetName(&symbol, candidate), action);
    if (names.emplace_back(cuda::kernel_name(symbol)) != name) continue;
    matches.emplace_back(symbol);
    kernel = candidate;
  }
  if (matches.empty()) fail("the module has no kernel {}; it has {}", name, names);
  if (matches.size() > 1) fail("kernel {} is overloaded; name one of {}", name, matches);
  return kernel;
}

}  // namespace

CUstream_st* begin_launch(const char* kernel, const LaunchConfig& config) {
  const Device device = config.stream.device();
  if (!device.is_cuda()) refuse_launch(kernel, config, "its stream must be on a GPU");
  if (cuda::modules_of_recording() != nullptr && config.stream == Stream::main(device)) {
    refuse_launch(kernel, config, "it would run only once; launch it on the call's stream()");
  }
  if (config.shared_bytes > std::numeric_limits<int>::max()) {
    refuse_launch(kernel, config, "no GPU has that much shared memory");
  }
  cuda::Gpu::get(device.index()).use();
  return config.stream.handle();
}

void refuse_launch(const char* kernel, const LaunchConfig& config, const char* reason) {
  const auto& [grid, block, shared_bytes, stream] = config;
  fail("launching kernel {} (grid {}x{}x{}, block {}x{}x{}, {} shared bytes): {}", cuda::kernel_name(kernel),
       grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, reason);
}

Function::Function(Module module, std::string name, std::span<const std::size_t> argument_bytes)
    : module_(std::move(module)),
      name_(std::move(name)),
      handle_(find_kernel(static_cast<cudaLibrary_t>(module_.library_.get()), name_)) {
  // CUDA has no call for the number of arguments.
  std::vector<std::size_t> real;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  cudaError_t status = cudaSuccess;
  while ((status = cudaFuncGetParamInfo(handle_, real.size(), &offset, &bytes)) == cudaSuccess)
    real.push_back(bytes);
  cudaGetLastError();
  if (std::ranges::equal(real, argument_bytes)) return;
  if (status != cudaErrorInvalidValue) check(status, "loading kernel " + name_);
  fail("kernel {} takes arguments of {} bytes, not {}", name_, real,
       std::vector(argument_bytes.begin(), argument_bytes.end()));
}

void Function::launch(const LaunchConfig& config, const void* const* arguments) const {
  const auto require = [&](cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or a later call would report it again
    refuse_launch(name_.c_str(), config, cudaGetErrorString(status));
  };
  cudaLaunchConfig_t native{};
  native.stream = begin_launch(name_.c_str(), config);
  native.gridDim = {config.grid.x, config.grid.y, config.grid.z};
  native.blockDim = {config.block.x, config.block.y, config.block.z};
  native.dynamicSmemBytes = config.shared_bytes;

  if (const auto shared_bytes = static_cast<int>(config.shared_bytes); shared_bytes > 0) {
    // The limit is never lowered: a recorded launch may rely on it.
    cudaFuncAttributes attributes{};
    require(cudaFuncGetAttributes(&attributes, handle_));
    if (const int most = cuda::Gpu::get(config.stream.device().index()).hardware().shared_bytes;
        config.shared_bytes + attributes.sharedSizeBytes > static_cast<std::size_t>(most))
      refuse_launch(name_.c_str(), config,
                    fmt::format("a block has {} bytes of shared memory", most).c_str());
    if (shared_bytes > attributes.maxDynamicSharedSizeBytes)
      require(cudaFuncSetAttribute(handle_, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  if (std::vector<Module>* kept = cuda::modules_of_recording()) kept->push_back(module_);
  require(cudaLaunchKernelExC(&native, handle_, const_cast<void**>(arguments)));
}

}  // namespace lamina::detail
