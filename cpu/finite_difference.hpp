#pragma once

#include "framework/graph/stencil_ops.hpp"

namespace lamina::detail::cpu {

void run_stencil(const StencilWork& work);

}  // namespace lamina::detail::cpu
