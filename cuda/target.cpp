#include "cuda/target.hpp"

#include "cuda/codegen/loops.hpp"
#include "cuda/engines/engines.hpp"

namespace lamina::detail::cuda {

// A launch costs about a microsecond, in which memory brings each multiprocessor some 20 KB.
Target::Costs GpuTarget::costs() const {
  return {.launch_bytes = std::int64_t{20'000} * hardware_.multiprocessors,
          .instructions_per_byte = 5,
          .most_shared_bytes = 32 << 20,
          .unroll = 16,
          .overlap = overlapping_launches,
          .fused_parts = 4};
}

bool GpuTarget::has_kernel(const Graph& graph, const Node& composite) const {
  const Composite::Name& name = composite.as<Composite>().name;
  return (std::holds_alternative<SelfAttention>(name) || std::holds_alternative<Attention>(name)) &&
         attention_can_run(graph, composite, hardware_);
}

NodeId GpuTarget::lower(Lowering& out, const Node& node) const {
  switch (node.op) {
    case Op::contract: return lower_contraction(out, node, hardware_);
    case Op::matmul: return lower_matmul(out, node, hardware_);
    case Op::sort: return lower_sort(out, node, hardware_);
    case Op::scatter: return lower_scatter(out, node, hardware_);
    case Op::composite: return lower_attention(out, node, hardware_);
    default: return lower_custom(out, node);
  }
}

bool GpuTarget::holds_whole_rows(const Task& task) const { return cuda::holds_whole_rows(task, hardware_); }

bool GpuTarget::can_chain(const std::vector<const Task*>& tasks, const std::vector<Slot>& slots) const {
  return cuda::can_chain(tasks, slots, hardware_);
}

std::int64_t GpuTarget::parts(const Task& task) const { return reduction_parts(task, hardware_); }

}  // namespace lamina::detail::cuda
