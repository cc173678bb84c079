#include "cuda/runtime/shared_library.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& name, int version) {
  const std::string file = fmt::format("lib{}.so.{}", name, version);
  const char* home = std::getenv("CUDA_HOME");
  const std::string named = home != nullptr ? fmt::format("{}/lib64/", home) : "";
  std::string reasons;
  // The loader's own places come first, and then the toolkits.
  for (const char* folder : {"", named.c_str(), LAMINA_TOOLKIT_LIBRARIES "/", "/usr/local/cuda/lib64/"}) {
    handle_ = dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (const std::string reason = dlerror(); reasons.find(reason) == std::string::npos)
      reasons += (reasons.empty() ? "" : "; ") + reason;
  }
  fail("the GPU needs NVIDIA's {}; install it, and if need be set CUDA_HOME or LD_LIBRARY_PATH ({})", file,
       reasons);
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("NVIDIA's libraries lack {}", symbol);
  return address;
}

}  // namespace lamina::detail::cuda
