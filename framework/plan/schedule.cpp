// Packs tasks into launches.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/rows.hpp"
#include "framework/plan/task_graph.hpp"

namespace lamina::detail {
namespace {

/// A launch's addresses must fit the 4 KB of a kernel's arguments.
constexpr std::size_t most_slots = 480;
/// A task that reads more is worth overlapping with others, rather than leaving to the end.
constexpr std::int64_t most_deferred_bytes = 8 << 20;

class Packer {
 public:
  explicit Packer(TaskGraph graph)
      : slots_(std::move(graph.slots)),
        tasks_(std::move(graph.tasks)),
        order_(std::move(graph.order)),
        leader_(first_numbers(tasks_.size())) {
    for (const int task : leader_) {
      chains_.push_back({task});
      slot_counts_.push_back(tasks_[task].reads().size() + tasks_[task].writes().size());
    }
  }

  /// A task joins the chain of the last one that it waits for, if it continues that one's rows.
  void chain_rows(const Target& target) {
    const std::vector<int> level = order_.levels();
    const auto level_of = [&](int task) { return level[task]; };
    for (const int task : sorted_by(level)) {
      const std::vector<int> needs = order_.needs(task);
      const auto assigns = [&](SlotId slot) { return slots_[slot].kind == Slot::Kind::variable; };
      if (needs.empty() || std::ranges::any_of(tasks_[task].writes(), assigns)) continue;
      const int leader = leader_[std::ranges::max(
          needs, {}, [&](int needed) { return std::pair(level_of(needed), -needed); })];
      const auto comes_between = [&](int needed) {
        return leader_[needed] != leader && order_.may_follow(needed, leader);
      };
      const bool is_of_products = tasks_[task].chains() || has_products(leader);
      if (!(is_of_products || starts_rows(tasks_[leader])) ||
          slot_counts_[leader] + slot_counts_[task] > most_slots || std::ranges::any_of(needs, comes_between))
        continue;
      std::vector<const Task*> earlier;
      for (const int member : chains_[leader]) earlier.push_back(&tasks_[member]);
      if (is_of_products) {
        earlier.push_back(&tasks_[task]);
        if (!target.can_chain(earlier, slots_)) continue;
      } else {
        std::optional<Task> joined = continued(earlier, tasks_[task], target);
        if (!joined) continue;
        tasks_[task] = std::move(*joined);
      }
      tasks_[task].continues = true;
      chains_[leader_[task] = leader].push_back(task);
      slot_counts_[leader] += slot_counts_[task];
      for (const int needed : needs) {
        if (leader_[needed] != leader) order_.require(needed, leader);
      }
    }
  }

  /// Small tasks share a launch if they wait for the same launches, or if nothing waits for them.
  Plan pack(const Target::Costs& costs, bool plain) {
    const int last_level = static_cast<int>(tasks_.size());
    std::vector<int> level = order_.levels();
    for (int task = 0; task < std::ssize(tasks_) && !plain; ++task) {
      if (order_.needed_by(task).empty() && level[task] > 0 && can_defer(tasks_[task]))
        level[task] = last_level;
    }

    Plan plan;
    std::vector<int> launch_of(tasks_.size());
    std::vector<std::size_t> slots_used;
    std::map<std::set<int>, int> open;
    for (const int task : sorted_by(level)) {
      if (leader_[task] != task) continue;
      std::set<int> after;
      for (const int needed : order_.needs(task)) after.insert(launch_of[leader_[needed]]);
      const std::set<int> key = level[task] == last_level ? std::set{none} : after;
      const bool shares = !plain && !tasks_[task].call && !has_products(task) && !tasks_[task].is_join() &&
                          scratch_written(tasks_[task]) <= costs.most_shared_bytes;
      if (shares && open.contains(key) && slots_used[open[key]] + slot_counts_[task] <= most_slots) {
        launch_of[task] = open[key];
      } else {
        launch_of[task] = static_cast<int>(plan.launches.size());
        plan.launches.emplace_back();
        slots_used.push_back(0);
        if (shares) open[key] = launch_of[task];
      }
      Launch& launch = plan.launches[launch_of[task]];
      slots_used[launch_of[task]] += slot_counts_[task];
      launch.after.insert(launch.after.end(), after.begin(), after.end());
      for (const int member : chains_[task]) launch.tasks.push_back(std::move(tasks_[member]));
    }
    plan.slots = std::move(slots_);
    return plan;
  }

 private:
  static std::vector<int> sorted_by(const std::vector<int>& level) {
    std::vector<int> sequence = first_numbers(level.size());
    std::ranges::stable_sort(sequence, {}, [&](int task) { return level[task]; });
    return sequence;
  }

  bool has_products(int leader) const {
    return std::ranges::any_of(chains_[leader], [&](int member) { return tasks_[member].chains(); });
  }

  bool can_defer(const Task& task) const {
    std::int64_t bytes = 0;
    for (const SlotId slot : task.reads()) bytes += slots_[slot].bytes();
    return !task.call && bytes <= most_deferred_bytes;
  }

  std::int64_t scratch_written(const Task& task) const {
    std::int64_t bytes = 0;
    for (const auto& [access, value] : task.body.stores) {
      const Slot& slot = slots_[access.slot];
      if (slot.kind == Slot::Kind::scratch)
        bytes += task.body.size() * static_cast<std::int64_t>(size_of(slot.dtype));
    }
    return bytes;
  }

  std::vector<Slot> slots_;
  std::vector<Task> tasks_;
  Precedence order_;
  /// The first task of each task's chain, and for each such task the chain and its number of slots.
  std::vector<int> leader_;
  std::vector<std::vector<int>> chains_;
  std::vector<std::size_t> slot_counts_;
};

}  // namespace

Plan schedule(Kernels kernels, const Target& target, bool plain) {
  Packer packer{TaskGraph(std::move(kernels))};
  if (!plain) packer.chain_rows(target);
  Plan plan = packer.pack(target.costs(), plain);
  const std::vector<std::vector<int>> users = users_of_slots(plan);
  for (const Launch& launch : plan.launches) {
    for (const Task& task : launch.tasks) {
      for (const SlotId id : task.chains() ? task.call->operands : std::vector<SlotId>()) {
        Slot& slot = plan.slots[id];
        slot.on_chip |= slot.kind == Slot::Kind::scratch && slot.in_arena() && users[id].size() == 1;
      }
    }
  }
  return plan;
}

}  // namespace lamina::detail
