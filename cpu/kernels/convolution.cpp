#include "cpu/kernels/convolution.hpp"

#include <lamina/core/threads.hpp>

#include "cpu/kernels/filter_gradient.hpp"
#include "cpu/kernels/gather.hpp"
#include "framework/plan/depthwise.hpp"

namespace lamina::detail::cpu {
namespace {

template <class Use>
auto with_pass(const Contraction& op, int threads, Use use) {
  const auto typed = [&]<class T>(T) {
    return Gather<T>::suits(op) ? use(Gather<T>(op, threads)) : use(FilterGradient<T>(op, threads));
  };
  return op.precision == Precision::f64 ? typed(double{}) : typed(float{});
}

}  // namespace

Engine convolution_engine(const Contraction& op, bool may_fuse) {
  // bf16 operands are rounded and then multiplied as floats, which gives a tensor core's products.
  Engine engine{.operands = sum_type(op), .result = sum_type(op)};
  // Its kind is the number of threads that it is cut up for.
  engine.kind = static_cast<int>(std::clamp<double>(op.flops() / 4e5, 1, cpu_threads()));
  with_pass(op, engine.kind, [&](const auto& pass) { pass.describe(engine, may_fuse); });
  return engine;
}

std::function<void()> convolution_kernel(const Task& task, std::span<std::byte* const> addresses) {
  return with_pass(task.product->op, task.product->engine.kind,
                   [&](const auto& pass) { return pass.bind(task, addresses); });
}

}  // namespace lamina::detail::cpu
