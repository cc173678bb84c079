#pragma once

#include "framework/core/machine_report.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/stencil_ops.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cpu {

Runtime& runtime();
Backend& backend();
void report(MachineReport& lines);
void run_stencil(const StencilKernel& stencil);

}  // namespace lamina::detail::cpu
