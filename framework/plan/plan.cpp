#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"

namespace lamina::detail {
namespace {

std::vector<SlotId> distinct(std::vector<SlotId> slots) {
  std::erase(slots, none);
  std::ranges::sort(slots);
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
  return slots;
}

}  // namespace

std::vector<SlotId> Task::reads() const {
  std::vector<SlotId> slots;
  if (product) slots.assign(product->operands.begin(), product->operands.end());
  if (custom) std::ranges::transform(custom->inputs, std::back_inserter(slots), &CustomTask::Operand::slot);
  for (const Program* program : {&body, &finish}) {
    for (const Instruction& instruction : program->code) slots.push_back(instruction.access.slot);
  }
  return distinct(std::move(slots));
}

std::vector<SlotId> Task::writes() const {
  std::vector<SlotId> slots;
  if (product) slots = {product->result, product->workspace};
  if (custom) slots = {custom->output.slot, custom->byproduct};
  for (const Program* program : {&body, &finish}) {
    for (const Store& store : program->stores) slots.push_back(store.access.slot);
  }
  return distinct(std::move(slots));
}

Layout Layout::ordered(const Shape& shape, const std::vector<int>& order, int multiple) {
  Layout layout{Strides(shape.rank()), 1};
  for (int at = shape.rank() - 1; at >= 0; --at) {
    const int axis = order[at];
    if (shape[axis] > 1) layout.strides[axis] = layout.elements;
    layout.elements *= at == shape.rank() - 1 ? round_up(shape[axis], multiple) : shape[axis];
  }
  return layout;
}

Layout Layout::row_major(const Shape& shape) {
  std::vector<int> order = first_numbers(shape.rank());
  return ordered(shape, order);
}

Layout Layout::channels_last(const Shape& shape, int channel_axis, int multiple) {
  std::vector<int> order = first_numbers(shape.rank());
  std::rotate(order.begin() + channel_axis, order.begin() + channel_axis + 1, order.end());
  return ordered(shape, order, multiple);
}

Plan make_plan(const Graph& graph, const Target& target, const StepOptions& options) {
  const Lowered lowered = lower(graph, target, options);
  const Storage storage = choose_storage(lowered, target.costs(), options.plain);
  Plan plan =
      schedule(write_kernels(lowered, storage, fuse(lowered, storage, options.plain), target), options.plain);
  place_memory(plan, target.costs().overlap);
  return plan;
}

}  // namespace lamina::detail
