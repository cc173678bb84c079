#pragma once

#include <vector>

#include "cuda/codegen/job.hpp"

namespace lamina::detail::cuda {

Job custom_job(const CustomTask& task);

/// The modules that must live as long as the step, while this thread records a custom op; else null.
std::vector<Module>* modules_of_recording();

}  // namespace lamina::detail::cuda
