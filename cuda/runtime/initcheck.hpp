#pragma once

#include <cstdlib>

namespace lamina::detail::cuda {

/// compute-sanitizer's initcheck misses the writes of kernels that run side by side, and those that cuBLAS
/// makes through TMA. With LAMINA_INITCHECK set, steps do without the first and announce the
/// second.
inline bool under_initcheck() {
  static const bool is_set = std::getenv("LAMINA_INITCHECK") != nullptr;
  return is_set;
}

}  // namespace lamina::detail::cuda
