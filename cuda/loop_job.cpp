#include "cuda/loop_job.hpp"

#include <algorithm>
#include <bit>

#include "cuda/program_source.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr int threads = 256;

int power_of_two_above(std::int64_t count, int limit) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, limit))));
}

/// Enough lanes for 16-byte accesses, unless that leaves multiprocessors idle or the code very long.
int choose_lanes(const Program& program, const Hardware& hardware) {
  std::size_t narrowest = 8;
  for (const Instruction& instruction : program.code) {
    const Strides& strides = instruction.access.strides;
    if (instruction.kind == Instruction::Kind::load && !strides.empty() && strides.back() == 1) {
      narrowest = std::min(narrowest, size_of(instruction.dtype));
    }
  }
  for (const Store& store : program.stores)
    narrowest = std::min(narrowest, size_of(program.code[store.value].dtype));
  int lanes = std::min(8, static_cast<int>(16 / narrowest));
  while (lanes > 1 && (program.size() / lanes < hardware.multiprocessors * threads / 2 ||
                       program.code.size() * lanes > 1200))
    lanes /= 2;
  return widest_lanes(program, lanes);
}

/// How a block's threads cover a reduction.
struct Spread {
  int lanes;
  /// Threads along a row.
  int across;
  /// Blocks for one part.
  std::int64_t blocks;
  /// How many times a thread runs the body if there is only one part.
  std::int64_t turns;
};

Spread spread_of(const Task& task, const Hardware& hardware) {
  const Program& body = task.body;
  const int lanes = choose_lanes(body, hardware);
  const std::int64_t packs = body.columns() / lanes;
  if (!task.folds_rows) {
    const bool rows_suffice = body.rows() * 32 >= std::int64_t{hardware.multiprocessors} * threads * 2;
    const int across = power_of_two_above(packs, rows_suffice ? 32 : threads);
    return {lanes, across, divide_up(body.rows(), threads / across), divide_up(packs, across)};
  }
  // Narrower blocks are more blocks, down to one 32-byte sector of floats.
  int across = power_of_two_above(packs, 32);
  const bool one_part_suffices = body.rows() <= 1024;
  while (one_part_suffices && across * lanes > 8 && across > 1 && packs / across < hardware.multiprocessors &&
         threads / across < body.rows())
    across /= 2;
  return {lanes, across, divide_up(packs, across), divide_up(body.rows(), threads / across)};
}

/// Tasks with the same code, which differ only in their slots.
struct Section {
  std::string definition;
  std::int64_t blocks_each;
  std::size_t shared_bytes = 0;
  std::vector<SlotId> slots = {};
  std::int64_t tasks = 1;
};

Section section_of(const Task& task, const Hardware& hardware) {
  SlotTable slots;
  constexpr const char* entry = "LAMINA_SHARED static void run(void* const* slots, unsigned block)";
  if (!task.accumulates()) {
    const int lanes = choose_lanes(task.body, hardware);
    const std::string body = source_of(task.body, lanes, slots);
    return {fmt::format("struct Body {{\n{}}};\n{} {{ map<Body>(slots, block); }}\n", body, entry),
            divide_up(task.body.size(), std::int64_t{threads} * lanes), 0, slots.slots()};
  }
  const Spread spread = spread_of(task, hardware);
  const std::string body = source_of(task.body, spread.lanes, slots);
  const std::string finish = source_of(task.finish, 1, slots);
  const std::size_t board =
      threads / 32 * sizeof(double) * (task.folds_rows ? spread.across * spread.lanes : 1);
  return {fmt::format("struct Body {{\n{}}};\nstruct Finish {{\n{}}};\n{} {{ fold_{}<Body, Finish, {}, "
                      "{}>(slots, block); }}\n",
                      body, finish, entry, task.folds_rows ? "rows" : "columns", spread.across, task.parts),
          spread.blocks * task.parts, board, slots.slots()};
}

}  // namespace

std::int64_t reduction_parts(const Task& task, const Hardware& hardware) {
  // A second kernel costs about as much as this many turns.
  constexpr std::int64_t turns_in_one_part = 16;
  const Spread spread = spread_of(task, hardware);
  if (spread.turns <= turns_in_one_part) return 1;
  return std::clamp<std::int64_t>(4 * hardware.multiprocessors / spread.blocks, 1, spread.turns / 4);
}

Job loop_job(const std::vector<Task>& tasks, const Hardware& hardware) {
  std::vector<Section> sections;
  for (const Task& task : tasks) {
    Section section = section_of(task, hardware);
    const auto twin = std::ranges::find(sections, section.definition, &Section::definition);
    if (twin == sections.end()) {
      sections.push_back(std::move(section));
    } else {
      twin->slots.insert(twin->slots.end(), section.slots.begin(), section.slots.end());
      ++twin->tasks;
    }
  }
  // Small tasks are bound by latency, so they start first.
  std::ranges::stable_sort(sections, {}, &Section::blocks_each);

  std::string definitions;
  std::string dispatch;
  std::vector<SlotId> slots;
  std::int64_t blocks = 0;
  std::size_t shared_bytes = 0;
  for (int number = 0; const Section& section : sections) {
    definitions += fmt::format("struct Task{} {{\n{}}};\n", number, section.definition);
    const std::int64_t first = std::exchange(blocks, blocks + section.tasks * section.blocks_each);
    const std::string which =
        section.tasks == 1 ? "0" : fmt::format("(blockIdx.x - {}) / {}U", first, section.blocks_each);
    dispatch += fmt::format(
        "  if (blockIdx.x < {}U) return Task{}::run(slots.at + {} + {} * {}, (blockIdx.x - {}) % {}U);\n",
        blocks, number++, slots.size(), which, std::ssize(section.slots) / section.tasks, first,
        section.blocks_each);
    slots.insert(slots.end(), section.slots.begin(), section.slots.end());
    shared_bytes = std::max(shared_bytes, section.shared_bytes);
  }
  if (!std::in_range<int>(blocks)) fail("layer {} is too large for one GPU launch", tasks.front().origin);
  std::string source = fmt::format(
      "#include \"cuda/kernels/loops.cuh\"\nusing namespace lamina;\n{}"
      "extern \"C\" __global__ void __launch_bounds__(loop_threads) run(const __grid_constant__ Slots<{}> "
      "slots) {{\n{}}}\n",
      definitions, slots.size(), dispatch);
  return job_over_slots(std::move(source), std::move(slots),
                        {static_cast<unsigned>(blocks), threads, shared_bytes});
}

}  // namespace lamina::detail::cuda
