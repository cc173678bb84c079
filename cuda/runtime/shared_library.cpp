#include "cuda/runtime/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <vector>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

SharedLibrary::SharedLibrary(const std::string& name, int version) {
  const std::string file = fmt::format("lib{}.so.{}", name, version);
  const char* home = std::getenv("CUDA_HOME");
  // The loader's own places come first, and then the toolkits. Those from conda and pip have lib/.
  std::vector<std::string> folders{"", LAMINA_TOOLKIT_LIBRARIES "/", "/usr/local/cuda/lib64/"};
  if (home != nullptr)
    folders.insert(folders.begin() + 1, {fmt::format("{}/lib64/", home), fmt::format("{}/lib/", home)});
  std::string reasons;
  for (const std::string& folder : folders) {
    handle_ = dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (const std::string reason = dlerror(); reasons.find(reason) == std::string::npos)
      reasons += (reasons.empty() ? "" : "; ") + reason;
  }
  fail("the GPU needs NVIDIA's {}; install it, and if need be set CUDA_HOME or LD_LIBRARY_PATH ({})", file,
       reasons);
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* loaded = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  return loaded->l_name;
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("NVIDIA's libraries lack {}", symbol);
  return address;
}

}  // namespace lamina::detail::cuda
