#pragma once

#include "framework/plan/passes.hpp"

namespace lamina::detail {

/// Tasks and what they wait for. Up to here each slot has a value of its own. This lets assignments and
/// updates in place overwrite old values, after all their readers, and adds a copy where that can't be.
class TaskGraph {
 public:
  explicit TaskGraph(Kernels kernels);

  std::vector<Slot> slots;
  std::vector<Task> tasks;
  Precedence order;

 private:
  int add(Task task);
  /// Adds a task that copies `from` to a new slot like `to`, for the layer of task `like`.
  int add_copy(SlotId from, const Slot& to, int like);
  bool is_in_place(int task) const {
    return task != none && tasks[task].call && tasks[task].call->config->in_place;
  }
  bool try_overwrite(SlotId slot, int writer);
  bool try_overwrite_base(int update);
  bool try_updates_of_variable(SlotId old, SlotId fresh);
  void order_assignment(SlotId old, SlotId fresh);
  void order_update(int update);

  std::vector<int> writer_;
  std::vector<std::vector<int>> readers_;
  /// Updates whose base has been given its memory.
  std::set<int> settled_;
};

}  // namespace lamina::detail
