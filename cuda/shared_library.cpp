#include "cuda/shared_library.hpp"

#include <dlfcn.h>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& name, int version) {
  const std::string file = fmt::format("lib{}.so.{}", name, version);
  handle_ = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr)
    handle_ = dlopen((LAMINA_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr)
    fail("the GPU needs NVIDIA's {}; install it, or add its folder to LD_LIBRARY_PATH ({})", file, dlerror());
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("NVIDIA's libraries lack {}", symbol);
  return address;
}

}  // namespace lamina::detail::cuda
