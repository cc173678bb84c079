#pragma once

#include <array>

#include "framework/graph/element_work.hpp"

namespace lamina::detail::cuda {

inline constexpr const char* element_source = "#include \"cuda/kernels/element_work.cuh\"\n";
/// In the order of `ElementWork`.
inline constexpr std::array element_kernels{"perturb_f32", "perturb_f64", "combine_f32", "combine_f64",
                                            "merge",       "find_starts", "fold_f32",    "fold_f64"};

void run_elements(const ElementWork& work, const Stream& stream);

}  // namespace lamina::detail::cuda
