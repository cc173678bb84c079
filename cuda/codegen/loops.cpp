#include "cuda/codegen/loops.hpp"

#include <algorithm>
#include <bit>

#include "cuda/codegen/program_source.hpp"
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

/// A large map whose coefficients outweigh its data is bound by the first-level cache, unless each thread
/// uses them several times.
int choose_turns(const Program& program, int lanes, const Hardware& hardware) {
  const auto coefficients = std::ranges::count_if(program.code, [&](const Instruction& load) {
    const Strides& strides = load.access.strides;
    return load.kind == Instruction::Kind::load && strides.size() > 1 && strides.back() == 1 &&
           std::ranges::count(strides, 0) + 1 == std::ssize(strides);
  });
  const std::int64_t block = std::int64_t{threads} * lanes;
  if (coefficients < 3 || block % program.extents.back() != 0) return 1;
  int turns = program.code.size() > 50 ? 2 : 4;
  while (turns > 1 && (program.size() % (turns * block) != 0 ||
                       program.size() / (turns * block) < 6 * hardware.multiprocessors))
    turns /= 2;
  return turns;
}

/// Whether a load runs along the rows, so that a warp should cover many rows and one sector of each.
bool reads_across(const Program& program) {
  return std::ranges::any_of(program.code, [&](const Instruction& load) {
    const Strides& strides = load.access.strides;
    return load.kind == Instruction::Kind::load && strides.back() > 1 && std::ranges::count(strides, 1) > 0;
  });
}

/// How a block's threads cover a reduction.
struct ThreadLayout {
  int lanes;
  /// Threads along a row.
  int across;
  /// Blocks for one part.
  std::int64_t blocks;
  /// How many times a thread runs the body if there is only one part.
  std::int64_t turns;
};

/// A column's sum over rows that each bring a number of their own, as in a norm's backward pass, gives each
/// block whole rows. It can then follow the task that finds those numbers, while the rows are in its cache.
std::optional<ThreadLayout> whole_rows(const Task& task) {
  const Program& body = task.body;
  const auto is_of_row = [&](const Instruction& load) {
    const Strides& strides = load.access.strides;
    return load.kind == Instruction::Kind::load && strides.back() == 0 && strides[0] != 0;
  };
  if (!task.reduces_rows || body.stores.empty() || body.rows() <= 1024 ||
      body.row_loops + 1 != body.loops() || std::ranges::none_of(body.code, is_of_row))
    return std::nullopt;
  const int lanes = widest_lanes(body, 8);
  const std::int64_t packs = packs_of(body, lanes);
  if (packs > threads) return std::nullopt;
  const int across = power_of_two_above(packs, threads);
  return ThreadLayout{lanes, across, 1, divide_up(body.rows(), threads / across)};
}

ThreadLayout thread_layout(const Task& task, const Hardware& hardware) {
  if (const std::optional<ThreadLayout> layout = whole_rows(task)) return *layout;
  const Program& body = task.body;
  const int lanes = choose_lanes(body, hardware);
  const std::int64_t packs = packs_of(body, lanes);
  if (!task.reduces_rows) {
    const bool rows_suffice = body.rows() * 32 >= std::int64_t{hardware.multiprocessors} * threads * 2;
    const int across = power_of_two_above(packs, rows_suffice && packs < 4 * threads ? 32 : threads);
    return {lanes, across, divide_up(body.rows(), threads / across), divide_up(packs, across)};
  }
  // Narrower blocks are more blocks with fewer turns each.
  int across = power_of_two_above(packs, lanes == 8 && reads_across(body) ? 2 : 32);
  const bool one_part_suffices = body.rows() <= 1024 && body.stores.empty();
  while (one_part_suffices && across > 1 && packs / across < hardware.multiprocessors &&
         body.rows() * across > threads * (across * lanes > 8 ? 1 : 4))
    across /= 2;
  return {lanes, across, divide_up(packs, across), divide_up(body.rows(), threads / across)};
}

/// Tasks with the same code, which differ only in their slots.
struct Section {
  std::string definition;
  std::int64_t blocks_each;
  std::size_t shared_bytes = 0;
  std::vector<SlotTable::Entry> slots = {};
  std::int64_t tasks = 1;
};

/// A map that transposes: each thread stores neighbours, and neighbouring threads load neighbours.
std::optional<int> arrange_transposition(Program& program) {
  program.merge_loops();
  const auto unit_loop = [](const Access& access) {
    return static_cast<int>(std::ranges::find(access.strides, 1) - access.strides.begin());
  };
  for (const Store& store : program.stores) {
    const int along_store = unit_loop(store.access);
    const auto lanes =
        static_cast<int>(std::min<std::size_t>(8, 16 / size_of(program.code[store.value].dtype)));
    if (along_store == program.loops() || program.extents[along_store] % lanes != 0) continue;
    for (const Instruction& load : program.code) {
      const int along_load = unit_loop(load.access);
      const bool whole =
          load.kind == Instruction::Kind::load && std::ranges::count(load.access.strides, 0) == 0;
      if (!whole || along_load == along_store || along_load == program.loops()) continue;
      program.split_loop(along_store, lanes);
      const int threads_along = along_load + (along_load > along_store ? 1 : 0);
      std::vector<int> order = first_numbers(program.loops());
      std::ranges::stable_sort(order, {}, [&](int loop) {
        return loop == along_store + 1 ? 3 : loop == threads_along ? 2 : loop == along_store ? 1 : 0;
      });
      program.reorder(order);
      return lanes;
    }
  }
  // Failing that, two threads load a sector and neighbouring pairs store neighbours.
  for (const Store& store : program.stores) {
    const int along_store = unit_loop(store.access);
    const int inner = program.loops() - 1;
    if (along_store >= inner || program.extents.back() % 16 != 0) continue;
    program.split_loop(inner, 16);
    std::vector<int> order = first_numbers(program.loops());
    std::ranges::stable_sort(order, std::greater{},
                             [&](int loop) { return loop > inner ? 0 : store.access.strides[loop]; });
    program.reorder(order);
    return 8;
  }
  return std::nullopt;
}

/// Where the warps' sums for the same columns meet.
std::size_t scratch_bytes(const ThreadLayout& layout) {
  return threads / std::max(32, layout.across) * std::min(threads, layout.across * layout.lanes) *
         sizeof(double);
}

constexpr const char* entry = "LAMINA_INLINE static void run(void* const* slots, unsigned block)";

/// Tasks that continue each other's rows: the threads that have a row keep it.
Section section_of(std::span<const Task> chain, const Hardware& hardware) {
  const ThreadLayout layout = thread_layout(chain.front(), hardware);
  const std::optional<ThreadLayout> ending = whole_rows(chain.back());
  SlotTable slots;
  std::string phases;
  std::string calls;
  for (int number = 0; const Task& task : chain.first(chain.size() - (ending ? 1 : 0))) {
    phases += fmt::format("struct Phase{} {{\n{}}};\n", number,
                          programs_of(task, widest_lanes(task.body, layout.lanes), slots));
    if (number > 0) calls += layout.across > 32 ? "  __syncthreads();\n" : "  __syncwarp();\n";
    calls += fmt::format("  reduce_columns<Phase{0}::Body, Phase{0}::Finish, {1}, 1>(slots, block);\n",
                         number++, layout.across);
  }
  if (ending) {
    phases += programs_of(chain.back(), ending->lanes, slots);
    return {fmt::format("{}{} {{\n  reduce_rows<Body, Finish, {}, {}, {}>(slots, block, [&](unsigned block) "
                        "{{\n{}  }});\n}}\n",
                        phases, entry, ending->across, chain.back().parts, threads / layout.across, calls),
            chain.back().parts, scratch_bytes(*ending), slots.entries};
  }
  // Asking for shared memory keeps so few long rows in flight that later phases find them in the cache.
  const bool is_long = chain.front().body.columns() >= 1 << 15;
  return {fmt::format("{}{} {{\n{}}}\n", phases, entry, calls), layout.blocks,
          is_long ? std::size_t(hardware.shared_bytes / 3 + 1024) : threads / 32 * sizeof(double),
          slots.entries};
}

Section section_of(Task task, const Hardware& hardware) {
  SlotTable slots;
  if (!task.accumulates()) {
    const bool large =
        task.body.size() >= std::int64_t{threads} * hardware.multiprocessors && task.body.code.size() < 150;
    const std::optional<int> transposing = large ? arrange_transposition(task.body) : std::nullopt;
    const int lanes = transposing ? *transposing : choose_lanes(task.body, hardware);
    const std::string programs = programs_of(task, lanes, slots);
    const int turns = choose_turns(task.body, lanes, hardware);
    return {fmt::format("{}{} {{ map<Body, {}>(slots, block); }}\n", programs, entry, turns),
            divide_up(packs_of(task.body, lanes), threads * turns), 0, slots.entries};
  }
  const ThreadLayout layout = thread_layout(task, hardware);
  const std::string programs = programs_of(task, layout.lanes, slots);
  const std::size_t scratch = task.reduces_rows ? scratch_bytes(layout) : threads / 32 * sizeof(double);
  return {fmt::format("{}{} {{ reduce_{}<Body, Finish, {}, {}>(slots, block); }}\n", programs, entry,
                      task.reduces_rows ? "rows" : "columns", layout.across, task.parts),
          layout.blocks * task.parts, scratch, slots.entries};
}

}  // namespace

std::int64_t reduction_parts(const Task& task, const Hardware& hardware) {
  const ThreadLayout layout = thread_layout(task, hardware);
  // A second kernel costs about as much as some hundred instructions in a row. Whatever waits only for the
  // body's stores doesn't wait for it.
  const std::int64_t turn = std::max<std::int64_t>(16, std::ssize(task.body.code) * layout.lanes);
  if (layout.turns * turn <= (task.body.stores.empty() ? 400 : 100)) return 1;
  const std::int64_t least_turns = std::clamp<std::int64_t>(128 / turn, 1, 4);
  return std::clamp<std::int64_t>(4 * hardware.multiprocessors / layout.blocks, 1,
                                  std::max<std::int64_t>(1, layout.turns / least_turns));
}

bool holds_whole_rows(const Task& task, const Hardware& hardware) {
  return task.parts >= hardware.multiprocessors && whole_rows(task);
}

Job loop_job(const std::vector<Task>& tasks, const Hardware& hardware) {
  std::vector<Section> sections;
  for (auto first = tasks.begin(), end = first; first != tasks.end(); first = end) {
    end = std::ranges::find(first + 1, tasks.end(), false, &Task::continues);
    Section section =
        end - first > 1 ? section_of(std::span(first, end), hardware) : section_of(*first, hardware);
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
  SlotTable slots;
  std::int64_t blocks = 0;
  std::size_t shared_bytes = 0;
  for (int number = 0; const Section& section : sections) {
    definitions += fmt::format("struct Task{} {{\n{}}};\n", number, section.definition);
    const std::int64_t first = std::exchange(blocks, blocks + section.tasks * section.blocks_each);
    const std::string which =
        section.tasks == 1 ? "0" : fmt::format("(blockIdx.x - {}) / {}U", first, section.blocks_each);
    // Products go from the first row to the last. Going back finds the end of their results in the cache.
    dispatch += fmt::format(
        "  if (blockIdx.x < {}U) return Task{}::run(slots.at + {} + {} * {}, ({}U - 1 - blockIdx.x) % "
        "{}U);\n",
        blocks, number++, slots.entries.size(), which, std::ssize(section.slots) / section.tasks, blocks,
        section.blocks_each);
    slots.entries.insert(slots.entries.end(), section.slots.begin(), section.slots.end());
    shared_bytes = std::max(shared_bytes, section.shared_bytes);
  }
  return kernel_job({.header = "loops",
                     .definitions = definitions,
                     .statements = "  grid_dependency_wait();\n" + dispatch,
                     .slots = slots,
                     .grid = {blocks, 1, 1},
                     .threads = threads,
                     .shared_bytes = shared_bytes});
}

}  // namespace lamina::detail::cuda
