#include "framework/plan/lowering/attention.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/codegen/wgmma_source.hpp"
#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job attention_job(const AttentionProblem& problem, DType half, const Hardware& hardware, const Call& call) {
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

  const std::int64_t longest = std::max(problem.queries, problem.keys), lines = problem.batch * problem.heads;
  // wgmma can't spare the warps that have no queries.
  const bool wgmma = hardware.architecture == 90 && problem.queries > 32;
  // Without that, the gradients of wide heads run out of registers.
  const bool shares_own = wgmma && pass.backward && problem.width > 64;
  const int span =
      (wgmma && !pass.backward) || ((shares_own || problem.width <= 64) && longest >= 256) ? 64 : 32;
  const Precision precision = precision_of(half);
  const auto width = static_cast<int>(round_up(problem.width, 16));
  const std::string instructions =
      wgmma ? wgmma_source("AlongWidth", precision, span,
                           shares_own ? WgmmaOperand::along : WgmmaOperand::registers, WgmmaOperand::along) +
                  wgmma_source("AlongSpan", precision, width, WgmmaOperand::registers, WgmmaOperand::down)
            : "";
  // The heads that run together should stay in the second-level cache.
  const std::int64_t together =
      divide_up(lines, divide_up(lines * longest * width * (pass.backward ? 8 : 4), 6 << 20));
  return kernel_job(
      {.header = "attention",
       .definitions = fmt::format(
           R"(struct Pass {{
  static constexpr int batch = {}, queries = {}, keys = {}, heads = {}, key_heads = {}, width = {};
  static constexpr bool packed = {}, causal = {}, from_end = {}, masked = {}, has_lengths = {};
  static constexpr bool backward = {}, keeps_log_sum_exp = {}, wgmma = {}, shares_own = {};
  static constexpr double dropout = {:a}, scale = {:a};
{}}};
)",
           problem.batch, problem.queries, problem.keys, problem.heads, problem.key_heads, problem.width,
           problem.is_packed, pass.causal, pass.from_end, pass.masked, pass.has_lengths, pass.backward,
           keeps_log_sum_exp, wgmma, shares_own, pass.dropout,
           1 / std::sqrt(static_cast<double>(problem.width)), instructions),
       .statements = fmt::format("FlashAttention<Pass, {}>(slots.at).{}();", span,
                                 pass.backward ? "backward" : "forward"),
       .slots = slots,
       .grid = {together, pass.backward ? 2 * divide_up(longest, 64) : divide_up(problem.queries, 64),
                divide_up(lines, together)},
       .threads = 128,
       .shared_bytes =
           static_cast<std::size_t>(divide_up(width, 64) * (4 * span + (shares_own ? 128 : 0)) * 128 + 2048),
       .resident_blocks = shares_own             ? 2
                          : !wgmma || width > 64 ? 0
                          : !pass.backward       ? 4
                          : span == 32           ? 3
                                                 : 2,
       .precision = precision});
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

NodeId lower_attention(Lowering& out, const Node& node, const Hardware& hardware) {
  const AttentionProblem problem(out.graph, node);
  NodeIds operands = node.inputs;
  if (problem.pass.masked && !problem.is_packed)
    operands[problem.mask] = out.broadcast(operands[problem.mask], {problem.batch, 1, 1, problem.keys});
  for (NodeId& x : operands) x = out.in_memory(x);
  const auto job = [problem, half = node.dtype, hardware](const Task& task) {
    return attention_job(problem, half, hardware, *task.call);
  };
  return out.call(
      {.name = "attention", .launcher = Launcher(job), .later_results = problem.later_results(node.dtype)},
      operands, node.dtype, node.shape);
}

}  // namespace lamina::detail::cuda
