#pragma once

// The passes from a traced graph to a plan, in the order in which they run.

#include <vector>

#include "framework/plan/lowering/lowering.hpp"
#include "framework/plan/precedence.hpp"

namespace lamina::detail {

/// Which nodes kernels produce. All others are computed wherever they are needed.
struct Storage {
  struct Read {
    NodeId node;
    /// Whether each element reads only the element at its own row-major position.
    bool aligned;
  };
  std::vector<bool> stored;
  /// Reductions that need a loop; the others are unrolled.
  std::vector<bool> looped;
  /// For a stored node, the stored nodes that it reads. A looped reduction's are those of its terms.
  std::vector<std::vector<Read>> reads;
  /// The instructions that one element of a stored node takes.
  std::vector<std::int64_t> arithmetic;
};
Storage choose_storage(const Lowered& lowered, const Target::Costs& costs, bool plain);

/// Stored nodes that one kernel computes over one domain.
struct Group {
  Shape domain;
  /// What the kernel itself gives: a call, or the reductions of group `source`.
  std::vector<NodeId> given = {};
  int source = none;
  std::vector<NodeId> members = {};
  /// Reductions whose terms it computes, all over `reduced_axes`. Their results belong to group `finish`.
  std::vector<NodeId> reductions = {};
  unsigned reduced_axes = 0;
  int finish = none;
};
struct Fusion {
  std::vector<Group> groups;
  Precedence precedence;
  /// Whether anything outside a node's group needs it.
  std::vector<bool> escapes;
};
Fusion fuse(const Lowered& lowered, const Storage& storage, bool plain);

struct Kernels {
  std::vector<Slot> slots;
  std::vector<Task> tasks;
};
/// Writes each group's programs, and gives the nodes without a layout one that suits their kernel.
Kernels write_kernels(const Lowered& lowered, Fusion fusion, const Target& target);

/// Makes each write in place wait for the readers of what it overwrites, and packs small tasks into launches.
Plan schedule(Kernels kernels, const Target& target, bool plain);

/// For each slot that has memory of its own, the launches that touch or write that, in order.
std::vector<std::vector<int>> users_of_slots(const Plan& plan, bool only_writers = false);
/// Puts off the launches that take much memory for as long as others can run.
void order_by_liveness(Plan& plan, const Target::Costs& costs);

/// Lets a task store a large tensor over one that it is the last to read, element for element.
void overwrite_dead_tensors(Plan& plan, const Target::Costs& costs);

/// Gives slots their offsets, shared by lifetime, and orders the launches that share memory.
void place_memory(Plan& plan, const Target::Costs& costs);

/// Runs them all.
Plan plan_of(const Lowered& lowered, const Target& target, const StepOptions& options);

}  // namespace lamina::detail
