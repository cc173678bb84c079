#pragma once

#include <cuda_runtime_api.h>

#include <filesystem>
#include <string>

namespace lamina::detail::cuda {

/// One of NVIDIA's libraries, opened for the rest of the process.
class SharedLibrary {
 public:
  /// Opens lib`name`.so.`version`. Throws if it is missing.
  explicit SharedLibrary(const std::string& name, int version = CUDART_VERSION / 1000);

  std::filesystem::path path() const;

  template <class Function>
  Function* get(const char* symbol) const {
    return reinterpret_cast<Function*>(find(symbol));
  }

 private:
  void* find(const char* symbol) const;

  void* handle_;
};

}  // namespace lamina::detail::cuda
