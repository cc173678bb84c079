#pragma once

#include "framework/core/runtime.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cuda {

int count_gpus();
// These throw, with the reason, where there is no such GPU.
Runtime& runtime(int index);
Backend& backend(int index);

}  // namespace lamina::detail::cuda
