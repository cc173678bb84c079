// A loss's gradient takes the place of its logits, and so does any large result that of a dying operand.

#include <algorithm>
#include <set>

#include "framework/plan/passes.hpp"

namespace lamina::detail {
namespace {

/// The elements that `access` touches, row by row and in order.
std::vector<std::int64_t> walk_of(const Program& program, const Access& access) {
  std::vector<std::int64_t> walk{program.rows(), access.offset, access.dynamic, access.guard};
  for (const auto& [extent, stride] : runs_of(program, access.strides, 0, program.loops()))
    walk.insert(walk.end(), {extent, stride});
  return walk;
}

/// Whether all that the launch does with `old` is to read it as task `writer` writes, in its chain of rows.
bool reads_as_it_writes(const Launch& launch, int writer, const Access& written, SlotId old) {
  int first = writer;
  while (launch.tasks[first].continues) --first;
  const std::vector<std::int64_t> walk = walk_of(launch.tasks[writer].body, written);
  bool agrees = written.dynamic == none && written.guard == none;
  for (int at = 0; const Task& task : launch.tasks) {
    const bool is_before = at >= first && at <= writer;
    for (const Program* program : {&task.body, &task.finish}) {
      Program::each_access(*program, [&](const Access& access) {
        if (access.slot == old)
          agrees = agrees && is_before && program == &task.body && walk_of(*program, access) == walk;
        if (access.slot == written.slot) agrees = agrees && &access == &written;
      });
    }
    ++at;
  }
  return agrees;
}

}  // namespace

void overwrite_dead_tensors(Plan& plan, const Target::Costs& costs) {
  const std::vector<std::vector<int>> users = users_of_slots(plan), writers = users_of_slots(plan, true);
  std::set<SlotId> shared;
  for (const Slot& slot : plan.slots) shared.insert(slot.alias);
  // Only a large tensor is worth the waits for its other readers. A profile runs a launch on its own result,
  // which must not make an index of it.
  const auto is_free = [&](SlotId id) {
    const Slot& slot = plan.slots[id];
    return slot.kind == Slot::Kind::scratch && slot.in_arena() && !slot.padded && !shared.contains(id) &&
           is_real(slot.dtype) && slot.bytes() >= 100 * costs.launch_bytes;
  };
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    Launch& launch = plan.launches[at];
    if (std::ranges::any_of(launch.tasks, [](const Task& task) { return task.call.has_value(); })) continue;
    for (int writer = 0; writer < std::ssize(launch.tasks); ++writer) {
      for (const auto& [access, value] : launch.tasks[writer].body.stores) {
        if (!is_free(access.slot) || writers[access.slot].size() > 1) continue;
        const Slot& fresh = plan.slots[access.slot];
        for (const SlotId old : launch.tasks[writer].reads()) {
          if (!is_free(old) || users[old].back() != at || writers[old].back() == at ||
              plan.slots[old].dtype != fresh.dtype || plan.slots[old].elements != fresh.elements ||
              !reads_as_it_writes(launch, writer, access, old))
            continue;
          shared.insert(plan.slots[old].alias = access.slot);
          launch.after.insert(launch.after.end(), users[old].begin(), users[old].end() - 1);
          break;
        }
      }
    }
  }
}

}  // namespace lamina::detail
