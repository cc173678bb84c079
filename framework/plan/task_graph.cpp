#include "framework/plan/task_graph.hpp"

#include <algorithm>

#include "framework/plan/assembler.hpp"

namespace lamina::detail {
namespace {

/// Whether every element of `old` that the task reads is the one that it overwrites through `fresh`.
bool reads_only_own_element(const Task& task, SlotId old, SlotId fresh) {
  if (task.call && std::ranges::count(task.call->operands, old) > 0) return false;
  for (const Program* program : {&task.body, &task.finish}) {
    for (const Instruction& instruction : program->code) {
      if (instruction.access.slot != old) continue;
      Access same = instruction.access;
      same.slot = fresh;
      if (std::ranges::count(program->stores, same, &Store::access) == 0) return false;
    }
  }
  return true;
}

}  // namespace

TaskGraph::TaskGraph(Kernels kernels)
    : slots(std::move(kernels.slots)), writer_(slots.size(), none), readers_(slots.size()) {
  for (Task& task : kernels.tasks) {
    const int at = add(std::move(task));
    for (const SlotId slot : tasks[at].reads()) readers_[slot].push_back(at);
    for (const SlotId slot : tasks[at].writes()) {
      int& writer = writer_[slot];
      if (writer != none && !tasks[writer].is_join()) {
        const int join = add({.origin = tasks[at].origin, .node = tasks[at].node});
        order.require(std::exchange(writer, join), join);
      }
      writer == none ? void(writer = at) : order.require(at, writer);
    }
  }
  std::map<int, SlotId> old_contents;
  for (SlotId slot = 0; slot < std::ssize(writer_); ++slot) {
    if (writer_[slot] == none && slots[slot].kind == Slot::Kind::variable)
      old_contents[slots[slot].index] = slot;
    if (writer_[slot] == none) continue;
    for (const int reader : readers_[slot]) order.require(writer_[slot], reader);
  }

  for (SlotId slot = 0; slot < std::ssize(writer_); ++slot) {
    const bool is_assigned = slots[slot].kind == Slot::Kind::variable && writer_[slot] != none;
    if (is_assigned && old_contents.contains(slots[slot].index))
      order_assignment(old_contents[slots[slot].index], slot);
  }
  // Backwards, so that a chain of updates finds where its last result lies.
  for (int task = static_cast<int>(tasks.size()) - 1; task >= 0; --task) {
    if (is_in_place(task) && !settled_.contains(task)) order_update(task);
  }
}

int TaskGraph::add(Task task) {
  tasks.push_back(std::move(task));
  return order.add();
}

int TaskGraph::add_copy(SlotId from, const Slot& to, int like) {
  Assembler code({to.elements}, DType::i32);
  const Register value = code.load(from, to, code.counter(0), none);
  code.program.stores.push_back({code.access(static_cast<SlotId>(slots.size()), code.counter(0)), value});
  slots.push_back(to);
  const int copy =
      add({.body = std::move(code.program), .origin = tasks[like].origin, .node = tasks[like].node});
  if (writer_[from] != none) order.require(writer_[from], copy);
  return copy;
}

/// Makes `writer` wait for the other readers of `slot`, unless one of them must wait for it.
bool TaskGraph::try_overwrite(SlotId slot, int writer) {
  const auto comes_later = [&](int reader) { return reader != writer && order.may_follow(reader, writer); };
  if (std::ranges::any_of(readers_[slot], comes_later)) return false;
  for (const int reader : readers_[slot]) order.require(reader, writer);
  return true;
}

bool TaskGraph::try_overwrite_base(int update) {
  const std::vector<SlotId>& operands = tasks[update].call->operands;
  return std::ranges::count(operands, operands.back()) == 1 && try_overwrite(operands.back(), update);
}

/// Whether a chain of updates leads from `old` to `fresh`, all of which can work in the variable itself.
bool TaskGraph::try_updates_of_variable(SlotId old, SlotId fresh) {
  std::vector<int> updates;
  for (SlotId slot = fresh; slot != old; slot = tasks[updates.back()].call->operands.back()) {
    const bool is_free = slot == fresh || slots[slot].kind == Slot::Kind::scratch;
    if (!is_free || !is_in_place(writer_[slot]) || !try_overwrite_base(writer_[slot])) return false;
    updates.push_back(writer_[slot]);
  }
  for (const int update : updates) {
    settled_.insert(update);
    if (const SlotId result = tasks[update].call->results[0]; result != fresh) slots[result].alias = fresh;
  }
  return true;
}

void TaskGraph::order_assignment(SlotId old, SlotId fresh) {
  const int writer = writer_[fresh];
  if (is_in_place(writer) ? try_updates_of_variable(old, fresh)
                          : reads_only_own_element(tasks[writer], old, fresh) && try_overwrite(old, writer))
    return;
  const Slot variable = slots[fresh];
  slots[fresh].kind = Slot::Kind::scratch;
  const int copy = add_copy(fresh, variable, writer);
  for (const int reader : readers_[old]) order.require(reader, copy);
}

void TaskGraph::order_update(int update) {
  const SlotId base = tasks[update].call->operands.back();
  const SlotId result = tasks[update].call->results[0];
  const SlotId home = slots[result].alias != none ? slots[result].alias : result;
  if (slots[base].kind == Slot::Kind::scratch && slots[base].in_arena() && try_overwrite_base(update)) {
    slots[base].alias = home;
    return;
  }
  const Slot copy{.kind = Slot::Kind::scratch,
                  .index = 0,
                  .dtype = slots[base].dtype,
                  .elements = slots[base].elements,
                  .alias = home};
  order.require(add_copy(base, copy, update), update);
  tasks[update].call->operands.back() = static_cast<SlotId>(slots.size()) - 1;
}

}  // namespace lamina::detail
