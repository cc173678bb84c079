#include <cmath>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job attention_job(const SelfAttention& pass, const Shape& packed, const Call& call) {
  const std::int64_t length = packed[1];
  const std::int64_t heads = packed[3];
  const std::int64_t width = packed[4];
  // In the order of `FlashAttention::Slot`. The result stands in for any that the pass doesn't have.
  std::vector<SlotId> slots;
  auto operand = call.operands.begin();
  for (const bool exists :
       {true, pass.masked, pass.dropout > 0, pass.dropout > 0, pass.backward, pass.backward, pass.backward})
    slots.push_back(exists ? *operand++ : call.results[0]);
  const bool keeps_log_sum_exp = call.results[1] != none;
  if (keeps_log_sum_exp) slots[4] = call.results[1];
  slots.push_back(call.results[0]);

  const int span = width > 64 || length <= 256 ? 32 : 64;
  const std::int64_t pitch = 2 * round_up(width, 16) + 16;
  return kernel_job(
      {.header = "attention",
       .definitions = fmt::format(
           "struct Pass {{\n  static constexpr int length = {}, heads = {}, width = {};\n"
           "  static constexpr bool causal = {}, masked = {}, backward = {}, keeps_log_sum_exp = {};\n"
           "  static constexpr double dropout = {:a}, scale = {:a};\n}};\n",
           length, heads, width, pass.causal, pass.masked, pass.backward, keeps_log_sum_exp, pass.dropout,
           1 / std::sqrt(static_cast<double>(width))),
       .statements = fmt::format("FlashAttention<Pass, {}>(slots.at).{}();", span,
                                 pass.backward ? "backward" : "forward"),
       .slots = slots,
       .grid = {packed[0] * heads, divide_up(length, 64), pass.backward ? 2 : 1},
       .threads = 128,
       .shared_bytes = static_cast<std::size_t>(2 * span * (2 * pitch + 8))});
}

}  // namespace

bool attention_can_run(const Shape& packed, const Hardware& hardware) {
  const std::int64_t length = packed[1];
  const std::int64_t width = packed[4];
  return hardware.architecture >= 80 && width % 8 == 0 && width <= 128 && length < 1 << 20 &&
         packed.size() / length * (length + 64) < 1 << 30;
}

NodeId lower_attention(Lowering& out, const Node& node) {
  const auto job = [pass = std::get<SelfAttention>(node.as<Composite>().name),
                    packed = out.graph[node.inputs[0]].shape](const Task& task) {
    return attention_job(pass, packed, *task.call);
  };
  NodeIds operands = node.inputs;
  for (NodeId& x : operands) x = out.in_memory(x);
  return out.call({"attention", Launcher(job)}, operands, node.dtype, node.shape);
}

}  // namespace lamina::detail::cuda
