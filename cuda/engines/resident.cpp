// Runs a scan as one kernel, if its body is one small product by a fixed filter and maps that keep to their
// samples.

#include <algorithm>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr std::int64_t cluster_rows = 8;

struct ResidentTiling {
  std::int64_t rows, depth, columns;
  std::int64_t blocks = 1, parts = 1;

  std::int64_t warps() const { return columns / blocks / 16 * parts; }
};

std::optional<ResidentTiling> resident_tiling(const Contraction& op) {
  const Im2colLayout& layout = op.layout;
  const bool backward = op.result == Role::input;
  ResidentTiling tiling{layout.rows(), backward ? layout.filters : layout.channels,
                        backward ? layout.channels : layout.filters};
  // With more samples, the clusters would take turns.
  if (op.result == Role::filter || !layout.pointwise() || tiling.rows > 16 * cluster_rows ||
      tiling.depth % 32 != 0 || tiling.columns % 16 != 0)
    return std::nullopt;
  tiling.blocks = std::gcd(tiling.columns / 16, 8);
  // Eight steps fill 64 registers.
  const std::int64_t steps = tiling.depth / 32;
  while (tiling.parts < steps &&
         (steps % tiling.parts != 0 || steps / tiling.parts > 8 || tiling.warps() < 8))
    ++tiling.parts;
  return tiling.warps() <= 16 ? std::optional(tiling) : std::nullopt;
}

bool changes(const ScanPlan& scan, SlotId id) {
  const Slot& slot = scan.body.slots[id];
  return slot.kind == Slot::Kind::variable ? slot.index < scan.carries : slot.kind != Slot::Kind::argument;
}

/// Whether, of every tensor that a turn writes, each of the program's `rows` touches only the same row.
bool keeps_to_rows(const ScanPlan& scan, const Program& program, std::int64_t rows) {
  bool keeps = program.size() % rows == 0;
  Program::each_access(program, [&](const Access& access) {
    if (access.slot == none || !changes(scan, access.slot) || rows <= cluster_rows) return;
    std::vector<Run> runs = runs_of(program, access.strides, 0, program.loops());
    keeps = keeps && access.dynamic == none && access.offset >= 0 && !runs.empty() &&
            runs[0].extent % rows == 0 &&
            runs[0].extent * runs[0].stride == scan.body.slots[access.slot].elements;
    if (!keeps) return;
    runs[0].extent /= rows;
    std::int64_t last = access.offset;
    for (const auto& [extent, stride] : runs) last += (extent - 1) * stride, keeps = keeps && stride >= 0;
    keeps = keeps && last < scan.body.slots[access.slot].elements / rows;
  });
  return keeps;
}

/// The body's one product, if all else is a map.
const Task* only_product(const Plan& body) {
  std::vector<const Task*> calls;
  for (const Launch& launch : body.launches) {
    for (const Task& task : launch.tasks) {
      if (task.accumulates() || task.continues || task.body.index_type != DType::i32) return nullptr;
      if (task.call) calls.push_back(&task);
    }
  }
  // An epilogue is the mark of the tensor cores' engines, whose operands are halves.
  return calls.size() == 1 && calls[0]->call->config->contraction && calls[0]->call->config->epilogue
             ? calls[0]
             : nullptr;
}

/// The statements that point `at` to the turn's tensors.
std::string addresses_in_turn(const std::vector<ScanPlan::Move>& moves, const SlotTable& slots) {
  std::string text = fmt::format("  void* at[{}];\n", slots.entries.size());
  for (int number = 0; const SlotTable::Entry& entry : slots.entries) {
    const auto move = std::ranges::find(moves, entry.slot, &ScanPlan::Move::entry);
    text += fmt::format("  at[{0}] = static_cast<char*>(slots.at[{0}]) + position * {1};\n", number++,
                        move != moves.end() ? move->bytes : 0);
  }
  return text;
}

}  // namespace

std::optional<Job> resident_job(const Call& call, const Hardware& hardware) {
  const ScanPlan& scan = *call.config->scan;
  const std::vector<ScanPlan::Move> moves = scan.moves(call);
  const Task* const product = only_product(scan.body);
  // Clusters drift apart, so the body's tensors must share no memory.
  if (hardware.architecture < 90 || product == nullptr || scan.is_dynamic() ||
      std::ssize(scan.body.launches) > overlapping_launches ||
      std::ranges::any_of(
          moves, [](const ScanPlan::Move& move) { return move.bytes % 16 != 0 || move.bytes > 1 << 30; }))
    return std::nullopt;
  const Contraction& op = *product->call->config->contraction;
  const std::optional<ResidentTiling> tiling = resident_tiling(op);
  SlotTable slots(source_and_filter(op, *product->call));
  const SlotId filter = slots.entries[1].slot;
  if (!tiling || product->body.size() != tiling->rows * tiling->columns ||
      scan.body.slots[filter].kind != Slot::Kind::variable || changes(scan, filter))
    return std::nullopt;

  const auto [rows, depth, columns, blocks, parts] = *tiling;
  const int threads = 32 * static_cast<int>(tiling->warps());
  std::string definitions, turn;
  for (int number = 0; const Launch& launch : scan.body.launches) {
    for (const Task& task : launch.tasks) {
      if (task.is_join()) continue;
      if (!keeps_to_rows(scan, task.body, rows)) return std::nullopt;
      const int lanes = task.call ? widest_lanes(task.body, parts == 1 ? 4 : parts < 4 ? 2 : 1) : 1;
      definitions += fmt::format("struct Task{} {{\n{}}};\n", number, programs_of(task, lanes, slots));
      turn += fmt::format("  scan.{}<Task{}::Body>(at);\n", task.call ? "multiply" : "map", number++);
    }
    if (!launch.tasks[0].is_join()) turn += "  scan.barrier();\n";
  }
  if (slots.entries.size() > 64) return std::nullopt;
  const std::string statements = fmt::format(
      "const ResidentScan<{}, {}, {}, {}, {}, {}> scan(slots.at[1]);\nfor (int turn = 0; turn < {}; ++turn) "
      "{{\n  const i64 position = {};\n{}{}}}",
      rows, depth, columns, op.result == Role::input, blocks, parts, scan.turns,
      scan.reverse ? fmt::format("{} - turn", scan.turns - 1) : "turn", addresses_in_turn(moves, slots),
      turn);
  return kernel_job({.header = "resident",
                     .definitions = definitions,
                     .statements = statements,
                     .slots = slots,
                     .grid = {divide_up(rows, cluster_rows) * blocks, 1, 1},
                     .threads = threads,
                     .shared_bytes = static_cast<std::size_t>(parts * cluster_rows * (columns / blocks + 4)) *
                                     sizeof(float),
                     .cluster = static_cast<int>(blocks),
                     .half = factor_type(op.precision)});
}

}  // namespace lamina::detail::cuda
