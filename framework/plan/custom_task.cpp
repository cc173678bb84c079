#include "framework/plan/custom_task.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {

std::function<void()> CustomTask::bind(std::span<std::byte* const> addresses, const Stream& stream) const {
  const bool on_gpu = stream.device().is_cuda();
  const auto kernel = on_gpu ? &CustomOp::cuda : &CustomOp::cpu;
  if (!(custom->op.*kernel)) {
    fail("custom op {} has no {} kernel, but its step runs on {}", custom->op.name, on_gpu ? "cuda" : "cpu",
         stream.device());
  }
  const auto placed = [&](const Operand& operand) {
    return OpCall::Operand{operand.shape, operand.dtype, addresses[operand.slot]};
  };
  std::vector<OpCall::Operand> operands;
  operands.reserve(inputs.size());
  for (const Operand& input : inputs) operands.push_back(placed(input));

  return [custom = custom, kernel, call = OpCall(std::move(operands), placed(output), stream)] {
    const auto& [shape, dtype, address] = call.output_;
    if (custom->poisoned && is_real(dtype)) {
      constexpr int nan_in_every_type = 0xff;
      runtime(call.stream().device())
          .set(address, nan_in_every_type, shape.size() * size_of(dtype), call.stream().handle());
    }
    try {
      (custom->op.*kernel)(call);
    } catch (const Error& error) {
      fail("custom op {}: {}", custom->op.name, error.what());
    }
  };
}

}  // namespace lamina::detail
