#include "cpu/kernels/convolution.hpp"

#include <lamina/core/threads.hpp>

#include "cpu/kernels/conv.hpp"
#include "cpu/kernels/depthwise_pass.hpp"
#include "cpu/kernels/thin_conv.hpp"
#include "cpu/kernels/wgrad.hpp"
#include "cpu/kernels/winograd_conv.hpp"
#include "cpu/kernels/winograd_wgrad.hpp"
#include "framework/plan/depthwise.hpp"

namespace lamina::detail::cpu {
namespace {

/// An engine's kind is the number of threads that it is cut up for, with this bit in the plain mode.
constexpr int plainly = 1 << 16;

template <class Use>
auto with_pass(const Contraction& op, int kind, Use use) {
  const int threads = kind % plainly;
  const auto typed = [&]<class T>(T) {
    if (kind < plainly && suits_winograd(op, threads))
      return op.result == Role::filter ? use(WinogradWgrad<T>(op, threads))
                                       : use(WinogradConv<T>(op, threads));
    if (kind < plainly && suits_taps(op.layout)) return use(DepthwisePass<T>(op, threads));
    if (kind < plainly && ThinConv<T>::suits(op)) return use(ThinConv<T>(op, threads));
    return Conv<T>::suits(op) ? use(Conv<T>(op, threads)) : use(Wgrad<T>(op, threads));
  };
  return op.precision == Precision::f64 ? typed(double{}) : typed(float{});
}

}  // namespace

Engine convolution_engine(const Contraction& op, bool plain) {
  // The depthwise kernel needs a whole vector of channels, on any processor.
  if (!plain && suits_taps(op.layout) && op.layout.channels < 16)
    return {.operands = sum_type(op), .by_taps = true, .stores_padding = true};
  // bf16 operands are rounded and then multiplied as floats, which gives a tensor core's products.
  Engine engine{.operands = sum_type(op), .result = sum_type(op)};
  engine.kind =
      static_cast<int>(std::clamp<double>(op.flops() / 4e5, 1, cpu_threads())) + (plain ? plainly : 0);
  with_pass(op, engine.kind, [&](const auto& pass) { pass.describe(engine, !plain); });
  return engine;
}

std::function<void()> convolution_kernel(const Task& task, std::span<std::byte* const> addresses) {
  return with_pass(task.product->op, task.product->engine.kind,
                   [&](const auto& pass) { return pass.bind(task, addresses); });
}

}  // namespace lamina::detail::cpu
