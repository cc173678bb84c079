#include <algorithm>
#include <map>

#include "framework/plan/lowering/recomputation.hpp"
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
  if (call) slots = call->operands;
  for (const Program* program : {&body, &finish}) {
    for (const Instruction& instruction : program->code) {
      if (instruction.access.slot != none) slots.push_back(instruction.access.slot);
    }
  }
  return distinct(std::move(slots));
}

std::vector<SlotId> Task::writes() const {
  std::vector<SlotId> slots;
  if (call) (slots = call->results).push_back(call->workspace);
  for (const Program* program : {&body, &finish}) {
    for (const Store& store : program->stores) slots.push_back(store.access.slot);
  }
  return distinct(std::move(slots));
}

std::int64_t bytes_moved(const Task& task, const std::vector<Slot>& slots) {
  std::map<SlotId, std::int64_t> touched;
  for (const Program* program : {&task.body, &task.finish}) {
    const std::int64_t turns = program == &task.body ? task.body.size() : task.parts * task.kept();
    Program::each_access(*program, [&](const Access& access) { touched[access.slot] += turns; });
  }
  if (task.call) {
    for (const SlotId slot : task.call->operands) touched[slot] = Shape::max_size;
    for (const SlotId slot : task.call->results) touched[slot] = Shape::max_size;
    if (task.call->config->in_place)
      touched[task.call->operands.back()] = touched[task.call->results[0]] =
          slots[task.call->operands[1]].elements;
  }
  std::erase_if(touched,
                [&](const auto& entry) { return entry.first == none || slots[entry.first].on_chip; });
  std::int64_t bytes = 0;
  for (const auto& [slot, elements] : touched)
    bytes += std::min(elements, slots[slot].elements) * static_cast<std::int64_t>(size_of(slots[slot].dtype));
  return bytes;
}

Plan make_plan(Graph graph, const Target& target, const StepOptions& options) {
  decompose(graph, target, options);
  const Lowered lowered = Lowering(target, options).run(with_replicas(std::move(graph)));
  return plan_of(lowered, target, options);
}

Plan plan_of(const Lowered& lowered, const Target& target, const StepOptions& options) {
  const Target::Costs costs = target.costs();
  const Storage storage = choose_storage(lowered, costs, options.plain);
  Plan plan =
      schedule(write_kernels(lowered, fuse(lowered, storage, options.plain), target), target, options.plain);
  order_by_liveness(plan, costs);
  if (!options.plain) overwrite_dead_tensors(plan, costs);
  place_memory(plan, costs);
  return plan;
}

}  // namespace lamina::detail
