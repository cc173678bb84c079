#include "cuda/shared_library.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& name) {
  const std::string file = fmt::format("lib{}.so.{}", name, CUDART_VERSION / 1000);
  handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr)
    handle_ = dlopen((LAMINA_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr)
    fail("the GPU needs the CUDA Toolkit's {}; add its folder to LD_LIBRARY_PATH ({})", file, dlerror());
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("the CUDA Toolkit's libraries lack {}", symbol);
  return address;
}

}  // namespace lamina::detail::cuda
