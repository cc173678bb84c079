#pragma once

#include <string>

namespace lamina::detail::cuda {

/// A library of the CUDA Toolkit, opened for the rest of the process.
class SharedLibrary {
 public:
  /// `name` is "cublas" or "nvrtc". Throws if it is missing.
  explicit SharedLibrary(const std::string& name);

  template <class Function>
  Function* get(const char* symbol) const {
    return reinterpret_cast<Function*>(find(symbol));
  }

 private:
  void* find(const char* symbol) const;

  void* handle_;
};

}  // namespace lamina::detail::cuda
