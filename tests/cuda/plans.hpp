#pragma once

// Plans for any GPU, made without one.

#include <functional>

#include "cuda/hardware.hpp"
#include "cuda/target.hpp"
#include "framework/graph/trace.hpp"
#include "tests/support.hpp"

namespace lamina::test {

inline constexpr detail::cuda::Hardware turing{75, 40, 64 << 10};
inline constexpr detail::cuda::Hardware ampere{80, 108, 163 << 10};
inline constexpr detail::cuda::Hardware hopper{90, 132, 227 << 10};
inline constexpr detail::cuda::Hardware blackwell{120, 170, 99 << 10};

/// The plan of one training step of `model` on labelled bytes or tokens, from the batch's gather to the
/// update.
inline detail::Plan training_plan(const Model& model, const UpdateRule& rule, std::int64_t batch,
                                  const detail::cuda::Hardware& hardware, const StepOptions& options = {}) {
  const Input input = model.inputs()[0];
  const Shape samples = input.shape.inserted(0, 2 * batch + 1);
  const Dataset data(Tensor::full(samples, 0, DType::u8),
                     Tensor::full(input.indices ? samples : Shape{samples[0]}, 0, DType::i32));
  Batches batches(data, {.batch = batch, .device = model.device()});
  Optimizer optimizer(rule, model);
  detail::Trace trace;
  const std::vector<Value> fields = batches.next();
  const Value loss =
      cross_entropy(model(input.indices ? fields[0] : fields[0] / 64.0 - 2.0), fields[1], {.axis = -1});
  optimizer.minimize(loss);
  return detail::make_plan(trace.finish({loss}), detail::cuda::GpuTarget(hardware), options);
}

}  // namespace lamina::test
