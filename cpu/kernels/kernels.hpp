#pragma once

// The CPU's kernels that are no plain loop. Each is cut up for the present number of threads.

#include <cstddef>
#include <functional>
#include <span>

#include "framework/plan/lowering/scatter.hpp"

namespace lamina::detail::cpu {

using Addresses = std::span<std::byte* const>;
/// Gives a function that runs the task's call, with its epilogue.
using Launcher = std::function<std::function<void()>(const Task&, Addresses)>;

NodeId lower_contraction(Lowering& out, const Node& node);
NodeId lower_matmul(Lowering& out, const Node& node);
NodeId lower_attention(Lowering& out, const Node& node);
NodeId lower_integer_linear(Lowering& out, const Node& node);
Launcher sort_launcher(const Sort& op, const Shape& keys, DType dtype);
Launcher scatter_launcher(const ScatterProblem& problem);

}  // namespace lamina::detail::cpu
