// Narrow linear layers move far more bytes than they multiply, unless their rows stay on chip from one to the
// next, forward and backward.

#include <algorithm>
#include <map>

#include "cuda/codegen/wgmma_source.hpp"
#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/plan/rows.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr int widest = 128;

/// Two to a multiprocessor. Each leaves its own partial sums.
std::int64_t chain_blocks(std::int64_t rows, const Hardware& hardware) {
  return std::min<std::int64_t>(divide_up(rows, 64), 2 * hardware.multiprocessors);
}

const Contraction& product_of(const Task& task) { return *task.call->config->contraction; }

/// Where a chain's operands lie in shared memory, and whether it can run at all.
class ChainLayout {
 public:
  struct Operand {
    /// 64 for a tile, and a filter's own.
    int rows, width;
    bool is_filter;
    int first_use, last_use;
    /// In the chain. Otherwise a tile has two places, of which one fills while the other is used.
    bool is_written = false;
    std::int64_t offset = 0;

    std::int64_t bytes() const { return round_up(rows, 16) * 128 * divide_up(width, 64); }
  };

  ChainLayout(const std::vector<const Task*>& members, const std::vector<Slot>& slots) {
    const Contraction& first = product_of(**std::ranges::find_if(members, &Task::chains));
    rows = first.layout.rows(), precision = first.precision;
    for (const Task* member : members) is_valid = is_valid && add(*member);
    for (int at = 0; is_valid && at < std::ssize(tasks); ++at) is_valid = note_accesses(at, slots);
    if (is_valid) place();
  }

  bool is_valid = true;
  std::int64_t rows, bytes = 0;
  Precision precision;
  /// With their maps divided into rows.
  std::vector<Task> tasks;
  std::map<SlotId, Operand> operands;

 private:
  bool add(Task task) {
    const int at = static_cast<int>(tasks.size());
    Program& body = task.body;
    while (!task.call && body.row_loops < body.loops() && body.rows() < rows) ++body.row_loops;
    tasks.push_back(task);
    if (!task.call)
      return !task.is_join() && !task.accumulates() && body.rows() == rows && body.columns() <= widest;
    if (!task.chains()) return false;
    const Contraction& op = product_of(task);
    for (const int which : {0, 1}) {
      const Role role = op.operand(which);
      const Operand wanted{role == Role::filter ? op.layout.filters : 64,
                           role == Role::output ? op.layout.filters : op.layout.channels,
                           role == Role::filter, at, at};
      Operand& own = operands.try_emplace(task.call->operands[which], wanted).first->second;
      if (own.rows != wanted.rows || own.width != wanted.width || own.is_filter != wanted.is_filter)
        return false;
      own.last_use = at;
    }
    const std::int64_t columns =
        round_up(op.result == Role::output ? op.layout.filters : op.layout.channels, 8);
    lasting_registers_ += op.result == Role::filter ? divide_up(op.layout.filters, 64) * columns / 2
                                                    : std::ssize(body.accumulations) * columns / 4;
    if (op.result != Role::filter) passing_registers_ = std::max(passing_registers_, columns / 2);
    return op.layout.rows() == rows && op.precision == precision &&
           (at == 0 || lasting_registers_ + passing_registers_ <= 200);
  }

  /// What the chain writes must be read by the same rows, and a tile element for element.
  bool note_accesses(int at, const std::vector<Slot>& slots) {
    const Task& task = tasks[at];
    for (const SlotId id : task.writes()) pitches_[id] = 0;
    for (const auto& [access, value] : task.body.stores) {
      pitches_[access.slot] = row_pitch(task.body, access);
      if (operands.contains(access.slot)) operands.at(access.slot).is_written = true;
    }
    bool agrees = true;
    for (const Instruction& load : task.body.code) {
      const auto written = pitches_.find(load.access.slot);
      agrees = agrees && (written == pitches_.end() ||
                          (written->second > 0 && written->second == row_pitch(task.body, load.access)));
    }
    Program::each_access(task.body, [&](const Access& access) {
      const auto found = operands.find(access.slot);
      if (found == operands.end() || !found->second.is_written) return;
      Operand& tile = found->second;
      const std::vector<Run> along =
          runs_of(task.body, access.strides, task.body.row_loops, task.body.loops());
      agrees = agrees && !tile.is_filter && access.offset == 0 && access.guard == none &&
               task.body.columns() == tile.width &&
               row_pitch(task.body, access) * rows == slots[access.slot].elements &&
               (along.empty() || (along.size() == 1 && along[0].stride == 1));
      tile.first_use = std::min(tile.first_use, at), tile.last_use = std::max(tile.last_use, at);
    });
    for (const SlotId id : task.call ? task.call->operands : std::vector<SlotId>())
      agrees = agrees && (operands.at(id).is_written || !pitches_.contains(id));
    return agrees;
  }

  /// Tiles that are written whole share their places, one after another.
  void place() {
    std::vector<Operand*> order, shared;
    for (auto& [id, operand] : operands) order.push_back(&operand);
    std::ranges::stable_sort(order, {}, &Operand::first_use);
    for (Operand* operand : order) {
      const bool shares = operand->is_written && operand->width % 16 == 0;
      const auto old = std::ranges::find_if(shared, [&](const Operand* other) {
        return shares && other->last_use < operand->first_use && other->bytes() == operand->bytes();
      });
      if (old != shared.end()) {
        operand->offset = std::exchange(*old, operand)->offset;
        continue;
      }
      operand->offset = std::exchange(
          bytes, bytes + operand->bytes() * (operand->is_written || operand->is_filter ? 1 : 2));
      if (shares) shared.push_back(operand);
    }
  }

  std::map<SlotId, std::int64_t> pitches_;
  std::int64_t lasting_registers_ = 0, passing_registers_ = 0;
};

std::string offset_of(const ChainLayout::Operand& operand, const char* turn = "chain.turn") {
  return operand.is_written || operand.is_filter
             ? std::to_string(operand.offset)
             : fmt::format("{} + {} * {}", operand.offset, turn, operand.bytes());
}

/// The parts of a chain's kernel.
struct ChainText {
  std::string definitions, before, ahead, turn, after;

  void add(const ChainLayout& layout, int at, SlotTable& slots) {
    const Task& task = layout.tasks[at];
    const bool is_wgrad = task.call && product_of(task).result == Role::filter;
    std::string members =
        is_wgrad ? "" : programs_of(task, widest_lanes(task.body, task.call ? 2 : 8), slots);
    if (task.call) {
      const Contraction& op = product_of(task);
      const bool backward = op.result == Role::input;
      const int columns = op.result == Role::output ? op.layout.filters : op.layout.channels;
      const std::vector<SlotId> operands = source_and_filter(op, *task.call);
      const std::string places =
          offset_of(layout.operands.at(operands[0])) + ", " + offset_of(layout.operands.at(operands[1]));
      members += wgmma_source("Wgmma", op.precision, static_cast<int>(round_up(columns, 8)),
                              is_wgrad ? WgmmaOperand::down : WgmmaOperand::along,
                              op.result == Role::output ? WgmmaOperand::along : WgmmaOperand::down);
      before +=
          is_wgrad
              ? fmt::format("Rows::WeightGradient<{1}, {2}, Task{0}::Wgmma> task{0};\n", at,
                            op.layout.filters, columns)
              : fmt::format(
                    "Rows::Product<{1}, {2}, {3}, Task{0}::Wgmma, Task{0}::Body, Task{0}::Finish> task{0};\n",
                    at, backward ? op.layout.filters : op.layout.channels, columns, backward);
      turn += fmt::format("  task{}.run({}{});\n", at, is_wgrad ? "" : "chain, at, ", places);
      after += fmt::format("task{}.finish(slots.at{});\n", at,
                           is_wgrad ? fmt::format("[{}]", slots.number({task.call->results[0]})) : "");
    } else {
      turn += fmt::format("  chain.map<Task{}::Body>(at);\n", at);
    }
    definitions += fmt::format("struct Task{} {{\n{}}};\n", at, members);
    turn += "  chain.meet();\n";
  }
};

}  // namespace

bool suits_chains(const Contraction& op, const Hardware& hardware) {
  const Im2colLayout& layout = op.layout;
  return hardware.architecture == 90 && is_half(factor_type(op.precision)) && layout.sample_inputs() == 1 &&
         layout.pointwise() && layout.groups == 1 && std::max(layout.channels, layout.filters) <= widest &&
         layout.rows() >= 16384;
}

ContractionKernel narrow_kernel(const Contraction& op, DType result, const Hardware& hardware) {
  const DType half = factor_type(op.precision);
  const std::int64_t blocks = chain_blocks(op.layout.rows(), hardware);
  ContractionKernel kernel{
      .config = {.name = "narrow", .chains = true}, .operands = half, .channel_multiple = 8};
  if (op.result == Role::filter) {
    kernel.splits = blocks;
  } else {
    kernel.config.epilogue = Epilogue{.sum_parts = blocks};
    kernel.result = result == half ? half : DType::f32;
  }
  return kernel;
}

bool can_chain(const std::vector<const Task*>& tasks, const std::vector<Slot>& slots,
               const Hardware& hardware) {
  const ChainLayout layout(tasks, slots);
  return tasks.size() <= 32 && layout.is_valid && layout.bytes <= hardware.shared_bytes / 2 - 1024;
}

Job chain_job(const std::vector<Task>& tasks, const std::vector<Slot>& slots, const Hardware& hardware) {
  std::vector<const Task*> members;
  members.reserve(tasks.size());
  for (const Task& task : tasks) members.push_back(&task);
  const ChainLayout layout(members, slots);
  if (!layout.is_valid) fail("a narrow product can't run in its own chain");
  SlotTable table;
  for (const auto& [id, operand] : layout.operands) {
    if (operand.is_written) table.tiles.insert(id);
  }
  ChainText text;
  for (int at = 0; at < std::ssize(tasks); ++at) {
    text.add(layout, at, table);
    // In the order of use, so that equal chains get equal text.
    for (const SlotId id : tasks[at].call ? tasks[at].call->operands : std::vector<SlotId>())
      table.number({id});
    for (const SlotId id : tasks[at].writes()) {
      if (table.tiles.contains(id) && !slots[id].on_chip)
        text.turn += fmt::format("  chain.copy_out<{}>({}, slots.at[{}]);\n",
                                 round_up(layout.operands.at(id).width, 8), layout.operands.at(id).offset,
                                 table.number({id}));
    }
  }
  std::string addresses;
  for (int number = 0; number < std::ssize(table.entries); ++number) {
    const auto [id, bytes] = table.entries[number];
    const auto found = layout.operands.find(id);
    addresses += table.tiles.contains(id) ? fmt::format("shared + {}, ", found->second.offset)
                                          : fmt::format("slots.at[{}], ", number);
    if (found == layout.operands.end() || found->second.is_written || bytes != 0) continue;
    const ChainLayout::Operand& operand = found->second;
    const auto copy = [&](const char* turn, const char* top) {
      return fmt::format("chain.copy_in<{}, {}, {}>({}, slots.at[{}], {});\n", round_up(operand.rows, 16),
                         round_up(operand.width, 8), operand.is_filter ? operand.rows : layout.rows,
                         offset_of(operand, turn), number, top);
    };
    text.before += copy("0", operand.is_filter ? "0" : "chain.top");
    if (!operand.is_filter) text.ahead += "    " + copy("(1 - chain.turn)", "chain.next_top()");
  }
  const std::int64_t scratch_bytes = std::int64_t{4} * widest * most_members * sizeof(float);
  const bool sums = std::ranges::any_of(tasks, &Task::accumulates);
  return kernel_job(
      {.header = "chain",
       .definitions = text.definitions,
       .statements =
           fmt::format(R"(using Rows = Chain<{}>;
Rows chain({});
{}for (; chain.top >= 0; chain.advance()) {{
  void* const at[] = {{{}}};
  await_copies<true>();
  if (chain.next_top() >= 0) {{
{}  }}
{}}}
{})",
                       layout.rows, layout.bytes, text.before, addresses, text.ahead, text.turn, text.after),
       .slots = table,
       .grid = {chain_blocks(layout.rows, hardware), 1, 1},
       .threads = 128,
       .shared_bytes = static_cast<std::size_t>(std::max(layout.bytes, sums ? scratch_bytes : 0)),
       .precision = layout.precision});
}

}  // namespace lamina::detail::cuda
