#include "framework/plan/lowering/scatter.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job scatter_job(const ScatterProblem& problem, const Hardware& hardware, const Task& task) {
  const std::int64_t width = problem.keys_have_inner ? 1 : problem.inner;
  const std::int64_t lanes = std::gcd(width, 16 / static_cast<std::int64_t>(size_of(problem.dtype)));
  const std::int64_t vectors = width / lanes;
  const std::int64_t lines = problem.parts * problem.outer * problem.inner / width;
  const std::int64_t keys = divide_up(problem.length, problem.parts);
  KernelText kernel{
      "scatter",
      fmt::format("struct Problem {{\n  using T = {};\n  using Key = {};\n"
                  "  static constexpr i64 parts = {}, outer = {}, length = {}, entries = {}, inner = {};\n"
                  "  static constexpr bool keys_have_outer = {}, keys_have_inner = {}, adds = {};\n}};\n",
                  problem.dtype, problem.key_type, problem.parts, problem.outer, problem.length,
                  problem.entries, problem.inner, problem.keys_have_outer, problem.keys_have_inner,
                  problem.adds),
      fmt::format("Scatterer<Problem, {}>::by_columns(slots.at);", lanes),
      task.call->operands,
      {divide_up(lines * vectors, 256), 1, 1},
      256,
      0};
  // A wave of blocks that sort takes about as long as five keys in a row.
  if (keys <= 5 * divide_up(lines, 2 * hardware.multiprocessors)) return kernel_job(kernel);

  // Every block reads all its line's keys, so there is one wave of them.
  const std::int64_t wanted = divide_up(hardware.multiprocessors, lines);
  const std::int64_t band =
      divide_up(vectors, std::clamp<std::int64_t>(vectors / 32, 1, std::max(wanted, vectors >> 12)));
  const std::int64_t bands = divide_up(vectors, band);
  const auto owners = std::bit_floor<std::uint64_t>(std::max(
      {std::int64_t{1}, problem.entries >> 30, std::min({wanted / bands, problem.entries, keys / 8})}));
  const std::uint64_t most_threads = hardware.shared_bytes > 65 << 10 ? 1024 : 512;
  const std::uint64_t work = std::max<std::uint64_t>(keys / 4, keys / owners * band / 4);
  kernel.threads = static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil(work), 128, most_threads));
  kernel.statements = fmt::format("Scatterer<Problem, {}>::by_entries<{}, {}, {}>(slots.at);", lanes, owners,
                                  band, kernel.threads);
  kernel.grid[0] = lines * bands * static_cast<std::int64_t>(owners);
  kernel.shared_bytes = 64 * kernel.threads + 16;
  return kernel_job(kernel);
}

}  // namespace

NodeId lower_scatter(Lowering& out, const Node& node, const Hardware& hardware) {
  return detail::lower_scatter(out, node, [&](const ScatterProblem& problem) {
    if (problem.length >> 31 != 0) fail("{} indices along one axis are too many for a GPU", problem.length);
    return Launcher(std::bind_front(scatter_job, problem, hardware));
  });
}

}  // namespace lamina::detail::cuda
