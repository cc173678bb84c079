#include "framework/plan/lowering/attention.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job attention_job(const AttentionProblem& problem, DType half, const Call& call) {
  const Attention& pass = problem.pass;
  // In the order of `FlashAttention::Slot`. The result stands in for any that the pass doesn't have.
  std::vector<SlotId> slots;
  for (const int operand :
       {0, problem.is_packed ? 0 : 1, problem.is_packed ? 0 : 2, problem.mask, problem.lengths,
        problem.random_key, problem.sample_numbers, problem.log_sum_exp, problem.upstream, problem.row_sums})
    slots.push_back(operand == none ? call.results[0] : call.operands[operand]);
  const bool keeps_log_sum_exp = !pass.backward && call.results[1] != none;
  if (keeps_log_sum_exp) slots[7] = call.results[1];
  for (int which = 0; which < 3; ++which)
    slots.push_back(call.results[pass.backward && !problem.is_packed ? which : 0]);

  const std::int64_t longest = std::max(problem.queries, problem.keys);
  const int span = problem.width > 64 || longest <= 256 ? 32 : 64;
  const std::int64_t pitch = 2 * round_up(problem.width, 16) + 16;
  return kernel_job(
      {.header = "attention",
       .definitions = fmt::format(
           "struct Pass {{\n  static constexpr int queries = {}, keys = {}, heads = {}, key_heads = {}, "
           "width = {};\n"
           "  static constexpr bool packed = {}, causal = {}, from_end = {}, masked = {}, has_lengths = {};\n"
           "  static constexpr bool backward = {}, keeps_log_sum_exp = {};\n"
           "  static constexpr double dropout = {:a}, scale = {:a};\n}};\n",
           problem.queries, problem.keys, problem.heads, problem.key_heads, problem.width, problem.is_packed,
           pass.causal, pass.from_end, pass.masked, pass.has_lengths, pass.backward, keeps_log_sum_exp,
           pass.dropout, 1 / std::sqrt(static_cast<double>(problem.width))),
       .statements = fmt::format("FlashAttention<Pass, {}>(slots.at).{}();", span,
                                 pass.backward ? "backward" : "forward"),
       .slots = slots,
       .grid = {problem.batch * problem.heads, divide_up(pass.backward ? longest : problem.queries, 64),
                pass.backward ? 2 : 1},
       .threads = 128,
       .shared_bytes = static_cast<std::size_t>(2 * span * (2 * pitch + 8)),
       .half = half});
}

}  // namespace

bool attention_can_run(const Graph& graph, const Node& node, const Hardware& hardware) {
  const AttentionProblem problem(graph, node);
  if (problem.pass.masked && !problem.is_packed) {
    const Node& mask = graph[node.inputs[problem.mask]];
    if (is_real(mask.dtype) || mask.shape[1] * mask.shape[2] > 1) return false;
  }
  const std::int64_t longest = std::max(problem.queries, problem.keys);
  return hardware.architecture >= 80 && is_half(node.dtype) && problem.pass.dropout < 1 &&
         problem.width % 8 == 0 && problem.width <= 128 && problem.value_width == problem.width &&
         longest < 1 << 20 && 3 * problem.batch * problem.heads * problem.width * (longest + 64) < 1 << 30;
}

NodeId lower_attention(Lowering& out, const Node& node) {
  const AttentionProblem problem(out.graph, node);
  NodeIds operands = node.inputs;
  if (problem.pass.masked && !problem.is_packed)
    operands[problem.mask] = out.broadcast(operands[problem.mask], {problem.batch, 1, 1, problem.keys});
  for (NodeId& x : operands) x = out.in_memory(x);
  const auto job = [problem, half = node.dtype](const Task& task) {
    return attention_job(problem, half, *task.call);
  };
  return out.call(
      {.name = "attention", .launcher = Launcher(job), .later_results = problem.later_results(node.dtype)},
      operands, node.dtype, node.shape);
}

}  // namespace lamina::detail::cuda
