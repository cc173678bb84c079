#pragma once

#include <lamina/cuda/kernel.hpp>

#ifdef __CUDACC__

namespace lamina {
namespace detail {

// Only the program's own CUDA runtime knows its kernels, so this can't live in the library.
inline void launch_global(const void* kernel, const LaunchConfig& config, const void* const* arguments) {
  const Device device = config.stream.device();
  const char* name = nullptr;
  cudaError_t status = device.is_cuda() ? cudaSetDevice(device.index()) : cudaSuccess;
  if (status == cudaSuccess) status = cudaFuncGetName(&name, kernel);
  if (status != cudaSuccess) {
    cudaGetLastError();
    name = "(not loaded)";
  }
  cudaStream_t stream = begin_launch(name, config);

  const auto shared_bytes = static_cast<int>(config.shared_bytes);
  cudaFuncAttributes attributes{};
  if (status == cudaSuccess && shared_bytes > 0) status = cudaFuncGetAttributes(&attributes, kernel);
  if (status == cudaSuccess && shared_bytes > attributes.maxDynamicSharedSizeBytes)
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (status == cudaSuccess) {
    status = cudaLaunchKernel(kernel, dim3(config.grid.x, config.grid.y, config.grid.z),
                              dim3(config.block.x, config.block.y, config.block.z),
                              const_cast<void**>(arguments), config.shared_bytes, stream);
  }
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  refuse_launch(name, config, cudaGetErrorString(status));
}

}  // namespace detail

/// Queues a `__global__` function and returns. The arguments convert as in a call of it.
template <class... Parameters>
  requires(std::is_trivially_copyable_v<Parameters> && ...)
void launch(void (*kernel)(Parameters...), const LaunchConfig& config,
            const std::type_identity_t<Parameters>&... arguments) {
  const std::array<const void*, sizeof...(Parameters)> addresses{&arguments...};
  detail::launch_global(reinterpret_cast<const void*>(kernel), config, addresses.data());
}

}  // namespace lamina

#endif
