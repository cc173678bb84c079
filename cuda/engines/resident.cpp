// Runs a scan as one kernel, if its body is one small product by a fixed filter and maps that keep to their
// samples.

#include <algorithm>
#include <bit>
#include <map>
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
  /// The samples that a block owns.
  std::int64_t own() const { return cluster_rows / blocks; }
  /// Of shared memory, as `ResidentScan` lays it out.
  std::int64_t exchange_bytes() const {
    return 16 + 4 * parts * own() * columns + cluster_rows * (round_up(2 * depth, 128) + 64);
  }
};

std::optional<ResidentTiling> resident_tiling(const Contraction& op) {
  const Im2colLayout& layout = op.layout;
  const bool backward = op.result == Role::input;
  ResidentTiling tiling{layout.rows(), backward ? layout.filters : layout.channels,
                        backward ? layout.channels : layout.filters};
  // With more samples, the clusters would take turns.
  if (op.result == Role::filter || !layout.pointwise() || tiling.rows > 16 * cluster_rows ||
      tiling.depth % 32 != 0 || tiling.columns % 32 != 0)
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

/// Whether each of the program's `rows` touches only the same row of the slots that are `watched`.
bool keeps_to_rows(const Plan& body, const Program& program, std::int64_t rows,
                   const std::function<bool(SlotId)>& watched) {
  bool keeps = program.size() % rows == 0;
  Program::each_access(program, [&](const Access& access) {
    if (access.slot == none || !watched(access.slot) || rows == 1) return;
    const std::int64_t elements = body.slots[access.slot].elements;
    std::vector<Run> runs = runs_of(program, access.strides, 0, program.loops());
    keeps = keeps && access.dynamic == none && access.offset >= 0 && !runs.empty() &&
            runs[0].extent % rows == 0 && runs[0].extent * runs[0].stride == elements;
    if (!keeps) return;
    runs[0].extent /= rows;
    std::int64_t last = access.offset;
    for (const auto& [extent, stride] : runs) last += (extent - 1) * stride, keeps = keeps && stride >= 0;
    keeps = keeps && last < elements / rows;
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
  if (calls.size() != 1) return nullptr;
  // An epilogue is the mark of the tensor cores' engines.
  const KernelConfig& config = *calls[0]->call->config;
  return config.contraction && config.epilogue && is_half(factor_type(config.contraction->precision))
             ? calls[0]
             : nullptr;
}

/// The statements that bring the blocks' rows of a turn's tensors to shared memory and back, as far as they
/// fit, and that point `at` to them. Entries have two places, for even and odd turns.
class StagedRows {
 public:
  StagedRows(const Call& call, const ResidentTiling& tiling, const Hardware& hardware, SlotTable& slots)
      : bytes(tiling.exchange_bytes()) {
    const ScanPlan& scan = *call.config->scan;
    const std::vector<ScanPlan::Move> moves = scan.moves(call);
    const auto step_of = [&](SlotId id) {
      const auto move = std::ranges::find(moves, id, &ScanPlan::Move::entry);
      return move != moves.end() ? move->bytes : 0;
    };
    const auto global = [&](int number, SlotId id, const char* position) {
      return fmt::format("static_cast<char*>(slots.at[{}]) + {} * {}", number, position, step_of(id));
    };
    const std::vector<SlotTable::Entry> used = slots.entries;
    std::map<SlotId, std::string> places;
    for (const SlotTable::Entry& entry : used) {
      const SlotId id = home_of(scan, entry.slot);
      const Slot& slot = scan.body.slots[id];
      const std::int64_t each = slot.bytes() / tiling.rows * tiling.own(),
                         room = step_of(id) > 0 ? 2 * each : each;
      if (places.contains(id) || !can_stage(scan, id, tiling.rows) || bytes + room > hardware.shared_bytes)
        continue;
      const auto place = [&](const char* turn) {
        return fmt::format("{} + {} % 2 * {}, {}", bytes, turn, room - each, each / tiling.own());
      };
      const auto copy = [&](const char* way, const char* turn, const char* position) {
        return fmt::format("  scan.copy_{}({}, {});\n", way, place(turn),
                           global(slots.number({id}), id, position));
      };
      if (slot.kind == Slot::Kind::argument) {
        before += copy("in", "0", "position(0)");
        ahead += copy("in", "(turn + 1)", "position(turn + 1)");
      }
      if (slot.kind == Slot::Kind::result) behind += copy("out", "turn", "position(turn)");
      if (slot.kind == Slot::Kind::variable) before += copy("in", "0", "0"), after += copy("out", "0", "0");
      places[id] = place("turn");
      bytes += room;
    }
    for (int number = 0; const auto& [id, offset] : used) {
      const auto place = places.find(home_of(scan, id));
      addresses += place != places.end() ? fmt::format("scan.staged({}) + {}, ", place->second, offset)
                                         : global(number, id, "position(turn)") + ", ";
      ++number;
    }
  }

  /// Around the loop, and at a turn's start and its end.
  std::string before, after, ahead, behind;
  std::string addresses;
  std::int64_t bytes;

 private:
  /// A carry's old and new value share their memory.
  static SlotId home_of(const ScanPlan& scan, SlotId id) {
    const std::vector<Slot>& slots = scan.body.slots;
    const auto is_same = [&](const Slot& slot) {
      return slot.kind == Slot::Kind::variable && slot.index == slots[id].index;
    };
    return is_same(slots[id]) ? static_cast<SlotId>(std::ranges::find_if(slots, is_same) - slots.begin())
                              : id;
  }

  static bool can_stage(const ScanPlan& scan, SlotId id, std::int64_t rows) {
    const Slot& slot = scan.body.slots[id];
    bool is_read = false;
    for (const Launch& launch : scan.body.launches) {
      for (const Task& task : launch.tasks) {
        is_read = is_read || std::ranges::count(task.reads(), id) > 0;
        if (!task.is_join() && !keeps_to_rows(scan.body, task.body, rows, [&](SlotId x) { return x == id; }))
          return false;
      }
    }
    return is_read && !slot.padded && slot.bytes() % (16 * rows) == 0 &&
           (changes(scan, id) || slot.kind == Slot::Kind::argument);
  }
};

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

  const int threads = 32 * static_cast<int>(tiling->warps());
  const auto most_lanes = std::clamp<std::int64_t>(tiling->own() * tiling->columns / threads, 1, 4);
  std::string definitions, turn;
  for (int number = 0; const Launch& launch : scan.body.launches) {
    if (launch.tasks[0].is_join()) continue;
    if (!turn.empty()) turn += "  __syncthreads();\n";
    for (const Task& task : launch.tasks) {
      if (!keeps_to_rows(scan.body, task.body, tiling->rows, [&](SlotId id) { return changes(scan, id); }))
        return std::nullopt;
      const int lanes = task.call ? widest_lanes(task.body, std::bit_floor<unsigned>(most_lanes)) : 1;
      definitions += fmt::format("struct Task{} {{\n{}}};\n", number, programs_of(task, lanes, slots));
      turn += fmt::format("  scan.{}<Task{}::Body>(at{});\n", task.call ? "multiply" : "map", number++,
                          task.call ? ", turn" : "");
    }
  }
  if (slots.entries.size() > 64 || tiling->exchange_bytes() > hardware.shared_bytes) return std::nullopt;
  const StagedRows staging(call, *tiling, hardware, slots);
  const std::string statements = fmt::format(
      R"(const ResidentScan<{1}, {2}, {3}, {4}, {5}, {6}> scan(slots.at[1]);
const auto position = [](i64 turn) {{ return {7} ? {0} - 1 - turn : turn; }};
{8}await_copies();
for (int turn = 0; turn < {0}; ++turn) {{
  void* const at[] = {{{9}}};
  if (turn + 1 < {0}) {{
{10}  }}
{11}  await_copies();
{12}}}
{13})",
      scan.turns, tiling->rows, tiling->depth, tiling->columns, op.result == Role::input, tiling->blocks,
      tiling->parts, scan.reverse, staging.before, staging.addresses, staging.ahead, turn, staging.behind,
      staging.after);
  return kernel_job({.header = "resident",
                     .definitions = definitions,
                     .statements = statements,
                     .slots = slots,
                     .grid = {divide_up(tiling->rows, cluster_rows) * tiling->blocks, 1, 1},
                     .threads = threads,
                     .shared_bytes = static_cast<std::size_t>(staging.bytes),
                     .cluster = {static_cast<int>(tiling->blocks), 1},
                     .precision = op.precision});
}

}  // namespace lamina::detail::cuda
