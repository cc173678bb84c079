#pragma once

#include "framework/core/machine_report.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/stencil_ops.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cuda {

int count_gpus();
std::optional<std::string> gpu_obstacle(int index);
void report(MachineReport& lines);
// These throw, with the reason, where there is no such GPU.
Runtime& runtime(int index);
Backend& backend(int index);
void run_stencil(const StencilKernel& stencil, const Stream& stream);

}  // namespace lamina::detail::cuda
