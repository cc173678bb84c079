#include "framework/plan/running/custom_task.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {

CustomTask::CustomTask(const Graph& graph, const Node& node)
    : custom_(node.as<std::shared_ptr<const Custom>>()), output_{node.shape, node.dtype, nullptr} {
  for (const NodeId input : node.inputs) inputs_.push_back({graph[input].shape, graph[input].dtype, nullptr});
}

std::function<void()> CustomTask::bind(const Call& call, std::span<std::byte* const> addresses,
                                       const Stream& stream) const {
  const bool on_gpu = stream.device().is_cuda();
  const auto kernel = on_gpu ? &CustomOp::cuda : &CustomOp::cpu;
  if (!(custom_->op.*kernel)) {
    fail("custom op {} has no {} kernel, but its step runs on {}", custom_->op.name, on_gpu ? "cuda" : "cpu",
         stream.device());
  }
  OpCall placed(inputs_, output_, stream);
  for (std::size_t which = 0; which < inputs_.size(); ++which)
    placed.inputs_[which].address = addresses[call.operands[which]];
  placed.output_.address = addresses[call.results[0]];

  return [custom = custom_, kernel, call = std::move(placed)] {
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
