#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "framework/plan/plan.hpp"

namespace lamina::detail::cpu {

/// How `op` is cut up for the present number of threads. The `plain` mode sums directly and fuses nothing.
Engine convolution_engine(const Contraction& op, bool plain);
/// A function that runs the task's product, which is any pass of any convolution, and the program behind it.
std::function<void()> convolution_kernel(const Task& task, std::span<std::byte* const> addresses);

}  // namespace lamina::detail::cpu
