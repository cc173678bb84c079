#pragma once

namespace lamina::detail::cuda {

/// So many launches in a row may overlap, and so their tensors share no memory.
inline constexpr int overlapping_launches = 8;

/// What kernels are specialised for.
struct Hardware {
  /// 90 for compute capability 9.0.
  int architecture;
  int multiprocessors;
  /// The most that one block may have.
  int shared_bytes;
};

}  // namespace lamina::detail::cuda
