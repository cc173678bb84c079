#pragma once

#include "framework/core/runtime.hpp"
#include "framework/graph/stencil_ops.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cpu {

Runtime& runtime();
Backend& backend();
void run_stencil(const StencilKernel& stencil);

}  // namespace lamina::detail::cpu
