#pragma once

#include <array>

#include "framework/graph/stencil_ops.hpp"

namespace lamina::detail::cuda {

inline constexpr const char* stencil_source = "#include \"cuda/kernels/finite_difference.cuh\"\n";
/// In the order of `StencilWork`.
inline constexpr std::array stencil_kernels{"perturb_f32", "perturb_f64", "combine_f32", "combine_f64"};

void run_stencil(const StencilWork& work, const Stream& stream);

}  // namespace lamina::detail::cuda
