#pragma once

namespace lamina::detail::cuda {

/// What kernels are specialised for.
struct Hardware {
  /// 90 for compute capability 9.0.
  int architecture;
  int multiprocessors;
  /// The most that one block may have.
  int shared_bytes;
};

}  // namespace lamina::detail::cuda
