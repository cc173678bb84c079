#include "cuda/engines/attention.hpp"

#include <cmath>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

bool attention_can_run(const Attention& pass, const Hardware& hardware) {
  return hardware.architecture >= 80 && pass.width % 8 == 0 && pass.width <= 128 && pass.length < 1 << 20 &&
         3 * pass.batch * (pass.length + 64) * pass.heads * pass.width < 1 << 30;
}

Job attention_job(const Attention& pass, const CustomTask& task) {
  // In the order of `Attend::Slot`. The result stands in for any that the pass doesn't have.
  const SlotId result = task.output.slot;
  const auto input = [&](bool exists, std::size_t which) {
    return exists ? task.inputs[which].slot : result;
  };
  const SlotId log_sum_exp = task.byproduct != none ? task.byproduct : input(pass.backward, 1);
  const int span = pass.width > 64 || pass.length <= 256 ? 32 : 64;
  const std::int64_t pitch = 2 * round_up(pass.width, 16) + 16;
  return kernel_job(
      {.header = "attention",
       .definitions = fmt::format(
           "struct Pass {{\n  static constexpr int length = {}, heads = {}, width = {};\n"
           "  static constexpr bool causal = {}, masked = {}, backward = {}, keeps_log_sum_exp = {};\n"
           "  static constexpr double dropout = {:a}, scale = {:a};\n"
           "  static constexpr long long first_draw = {};\n}};\n",
           pass.length, pass.heads, pass.width, pass.causal, pass.masked, pass.backward,
           task.byproduct != none, pass.dropout, 1 / std::sqrt(static_cast<double>(pass.width)),
           pass.first_sample * pass.heads * pass.length * pass.length),
       .statements =
           fmt::format("Attend<Pass, {}>(slots.at).{}();", span, pass.backward ? "backward" : "forward"),
       .slots = {input(true, 0), input(pass.masked, pass.backward ? 4 : 1),
                 input(pass.dropout > 0, task.inputs.size() - 1), result, log_sum_exp,
                 input(pass.backward, 2), input(pass.backward, 3)},
       .grid = {pass.batch * pass.heads, divide_up(pass.length, 64), pass.backward ? 2 : 1},
       .threads = 128,
       .shared_bytes = static_cast<std::size_t>(2 * span * (2 * pitch + 8))});
}

}  // namespace lamina::detail::cuda
