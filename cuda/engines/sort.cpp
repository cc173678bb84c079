#include <algorithm>
#include <bit>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

NodeId lower_sort(Lowering& out, const Node& node, const Hardware& hardware) {
  constexpr std::int64_t longest_chunk = 2048;
  constexpr int ways = 4;
  const Node& source = out.graph[node.inputs[0]];
  const std::int64_t count = node.as<Sort>().count;
  const std::int64_t length = source.shape[-1];
  const std::int64_t rows = source.shape.size() / length;
  const std::string definition = fmt::format(
      "struct Rows {{\n  using T = {};\n  static constexpr bool descending = {};\n  static constexpr i64 "
      "count = {}, length = {};\n}};\n",
      source.dtype, node.as<Sort>().descending, rows, length);

  // Each pass gives `pitch` positions for every row, from those of the last.
  const NodeId elements = out.in_memory(node.inputs[0]);
  NodeId positions = elements;
  const auto add_pass = [&](const char* name, const std::string& call, std::int64_t pitch,
                            std::int64_t blocks, std::int64_t threads, std::size_t shared_bytes) {
    const auto job = [=](const Task& task) {
      return kernel_job({"sort",
                         definition,
                         "Sorter<Rows>::" + call + "(slots.at);",
                         std::vector{task.call->operands[0], task.call->operands[1], task.call->results[0]},
                         {blocks, 1, 1},
                         static_cast<int>(threads),
                         shared_bytes});
    };
    positions = out.call({name, Launcher(job)}, {elements, positions}, DType::i32, {rows, pitch});
  };

  const auto power_of_two = [](std::int64_t least) {
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(least));
  };
  const bool merges = length > longest_chunk && count > longest_chunk / 4;
  for (std::int64_t candidates = length, chunks = 0; chunks != 1 && (chunks == 0 || !merges);) {
    const std::int64_t chunk = std::min(power_of_two(candidates), longest_chunk);
    chunks = divide_up(candidates, chunk);
    const std::int64_t each = merges ? chunk : count;
    const std::int64_t pitch = merges ? length : chunks * count;
    const std::int64_t items = std::max<std::int64_t>(chunk, 512);
    const std::int64_t blocks = divide_up(rows * chunks * chunk, items);
    // Few blocks are bound by latency, and many by their barriers.
    const std::int64_t threads = blocks > 2 * hardware.multiprocessors ? 256 : items / 2;
    add_pass("sort",
             fmt::format("sort_chunks<{}, {}, {}, {}, {}, {}, {}, {}>", candidates, positions != elements,
                         chunk, power_of_two(each), each, pitch, items, threads),
             pitch, blocks, threads, items * 2 * std::max<std::size_t>(4, size_of(source.dtype)));
    candidates = pitch;
  }
  for (std::int64_t run = longest_chunk; merges && run < length; run *= ways)
    add_pass("merge", fmt::format("merge_runs<{}, {}>", run, ways), length, divide_up(rows * length, 256),
             256, 0);
  return out.reshape(out.slice(positions, {.axis = 1}, count), node.shape);
}

}  // namespace lamina::detail::cuda
