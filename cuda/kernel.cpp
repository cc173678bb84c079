#include <lamina/cuda/kernel.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "cuda/gpu.hpp"
#include "framework/core/fail.hpp"

namespace lamina {

using detail::cuda::check;

Module Module::from_image(std::span<const std::byte> image) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a module");
  return Module(std::shared_ptr<void>(library, [](cudaLibrary_t loaded) { cudaLibraryUnload(loaded); }));
}

detail::Function::Function(Module module, std::string name, std::span<const std::size_t> argument_bytes)
    : module_(std::move(module)), name_(std::move(name)) {
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, static_cast<cudaLibrary_t>(module_.library_.get()), name_.c_str()),
        "looking up kernel " + name_);
  handle_ = kernel;

  // CUDA has no call for the number of arguments.
  std::vector<std::size_t> real;
  std::size_t offset = 0;
  for (std::size_t bytes = 0; cudaFuncGetParamInfo(handle_, real.size(), &offset, &bytes) == cudaSuccess;)
    real.push_back(bytes);
  cudaGetLastError();
  if (!std::ranges::equal(real, argument_bytes)) {
    fail("kernel {} takes arguments of {} bytes, not {}", name_, real,
         std::vector(argument_bytes.begin(), argument_bytes.end()));
  }
}

void detail::Function::launch(const LaunchConfig& config, const void* const* arguments) const {
  constexpr std::size_t default_shared_limit = 48 << 10;
  const auto& [grid, block, shared_bytes, stream] = config;
  const std::string action = "launching kernel " + name_;
  if (shared_bytes > default_shared_limit) {
    check(cudaFuncSetAttribute(handle_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          action);
  }
  check(cudaLaunchKernel(handle_, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
                         const_cast<void**>(arguments), shared_bytes, stream.handle()),
        action);
}

}  // namespace lamina
