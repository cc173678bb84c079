#pragma once

// Plans for any GPU, made without one.

#include "cuda/hardware.hpp"
#include "cuda/target.hpp"
#include "tests/plan/figures.hpp"

namespace lamina::test {

inline constexpr detail::cuda::Hardware turing{75, 40, 64 << 10};
inline constexpr detail::cuda::Hardware ampere{80, 108, 163 << 10};
inline constexpr detail::cuda::Hardware hopper{90, 132, 227 << 10};
inline constexpr detail::cuda::Hardware blackwell{120, 170, 99 << 10};

inline detail::Plan training_plan(const Model& model, const UpdateRule& rule, std::int64_t batch,
                                  const detail::cuda::Hardware& hardware, const StepOptions& options = {}) {
  return make_plan(training_graph(model, rule, batch), detail::cuda::GpuTarget(hardware), options);
}

}  // namespace lamina::test
