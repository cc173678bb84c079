#pragma once

#include <vector>

#include <lamina/cuda/kernel.hpp>

namespace lamina::detail::cuda {

/// The modules that must live as long as the step, while this thread records a custom op; else null.
std::vector<Module>* modules_of_recording();

}  // namespace lamina::detail::cuda
