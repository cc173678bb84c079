#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/assembler.hpp"
#include "framework/plan/passes.hpp"
#include "framework/plan/rows.hpp"

namespace lamina::detail {
namespace {

/// A launch's addresses must fit the 4 KB of a kernel's arguments.
constexpr std::size_t most_slots = 480;
/// A task that reads more is worth overlapping with others, rather than leaving to the end.
constexpr std::int64_t most_deferred_bytes = 8 << 20;

/// Whether every element of `old` that the task reads is the one that it overwrites through `fresh`.
bool updates_in_place(const Task& task, SlotId old, SlotId fresh) {
  if (task.product && std::ranges::count(task.product->operands, old) > 0) return false;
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

class Scheduler {
 public:
  explicit Scheduler(Kernels kernels)
      : slots_(std::move(kernels.slots)),
        tasks_(std::move(kernels.tasks)),
        writer_(slots_.size(), none),
        readers_(slots_.size()) {
    for (const Task& task : tasks_) {
      const int at = order_.add();
      for (const SlotId slot : task.writes()) writer_[slot] = at;
      for (const SlotId slot : task.reads()) readers_[slot].push_back(at);
    }
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      if (writer_[slot] == none) continue;
      for (const int reader : readers_[slot]) order_.require(writer_[slot], reader);
    }
  }

  Plan run(bool plain) {
    std::map<int, SlotId> old_contents;
    for (SlotId slot = 0; slot < std::ssize(writer_); ++slot) {
      if (slots_[slot].kind != Slot::Kind::variable) continue;
      if (writer_[slot] == none) {
        old_contents[slots_[slot].index] = slot;
      } else if (const auto old = old_contents.find(slots_[slot].index); old != old_contents.end()) {
        order_assignment(old->second, slot);
      }
    }
    for (int task = 0; task < std::ssize(tasks_); ++task) chains_.push_back({task}), leader_.push_back(task);
    if (!plain) chain_rows();
    return pack(plain);
  }

 private:
  /// The new contents overwrite the old after all their readers. If they can't wait, they go to scratch
  /// memory first.
  void order_assignment(SlotId old, SlotId fresh) {
    int writer = writer_[fresh];
    const auto comes_later = [&](int reader) { return reader != writer && order_.follows(reader, writer); };
    if (!updates_in_place(tasks_[writer], old, fresh) || std::ranges::any_of(readers_[old], comes_later)) {
      const Slot variable = slots_[fresh];
      slots_[fresh].kind = Slot::Kind::scratch;
      slots_.push_back(variable);
      Assembler code({variable.elements}, DType::i64);
      const Register value = code.load(fresh, variable, code.counter(0), none);
      code.program.stores.push_back(
          {code.access(static_cast<SlotId>(slots_.size()) - 1, code.counter(0)), value});
      tasks_.push_back(
          {.product = {}, .body = std::move(code.program), .finish = {}, .origin = tasks_[writer].origin});
      const int copier = order_.add();
      order_.require(std::exchange(writer, copier), copier);
    }
    for (const int reader : readers_[old]) order_.require(reader, writer);
  }

  /// A task joins the chain of the last one that it waits for, if it continues that one's rows.
  void chain_rows() {
    const std::vector<int> level = order_.levels();
    const auto level_of = [&](int task) { return level[task]; };
    std::vector<int> sequence = first_numbers(tasks_.size());
    std::ranges::stable_sort(sequence, {}, level_of);
    for (const int task : sequence) {
      const std::set<int> needs = order_.needs(task);
      const auto assigns = [&](SlotId slot) { return slots_[slot].kind == Slot::Kind::variable; };
      if (needs.empty() || std::ranges::any_of(tasks_[task].writes(), assigns)) continue;
      const int leader = leader_[std::ranges::max(needs, {}, level_of)];
      const auto comes_between = [&](int needed) {
        return leader_[needed] != leader && order_.follows(needed, leader);
      };
      if (!starts_rows(tasks_[leader]) || slots_of(leader) + slots_of(task) > most_slots ||
          std::ranges::any_of(needs, comes_between))
        continue;
      std::vector<const Task*> earlier;
      for (const int member : chains_[leader]) earlier.push_back(&tasks_[member]);
      std::optional<Task> joined = continued(earlier, tasks_[task]);
      if (!joined) continue;
      tasks_[task] = std::move(*joined);
      chains_[leader_[task] = leader].push_back(task);
      for (const int needed : needs) {
        if (leader_[needed] != leader) order_.require(needed, leader);
      }
    }
  }

  std::size_t slots_of(int leader) const {
    std::size_t count = 0;
    for (const int task : chains_[leader])
      count += tasks_[task].reads().size() + tasks_[task].writes().size();
    return count;
  }

  bool can_defer(const Task& task) const {
    std::int64_t bytes = 0;
    for (const SlotId slot : task.reads()) bytes += slots_[slot].bytes();
    return !task.product && bytes <= most_deferred_bytes;
  }

  /// Tasks share a launch if they wait for the same launches, or if nothing waits for them.
  Plan pack(bool plain) {
    const int count = static_cast<int>(tasks_.size());
    std::vector<int> level = order_.levels();
    std::vector<bool> awaited(count);
    for (int task = 0; task < count; ++task) {
      for (const int needed : order_.needs(task)) awaited[needed] = true;
    }
    for (int task = 0; task < count; ++task) {
      if (!plain && !awaited[task] && level[task] > 0 && can_defer(tasks_[task])) level[task] = count;
    }
    std::vector<int> sequence = first_numbers(count);
    std::ranges::stable_sort(sequence, {}, [&](int task) { return level[task]; });

    Plan plan;
    std::vector<int> launch_of(count);
    std::vector<std::size_t> slots_used;
    std::map<std::set<int>, int> open;
    for (const int task : sequence) {
      if (leader_[task] != task) continue;
      std::set<int> after;
      for (const int needed : order_.needs(task)) after.insert(launch_of[leader_[needed]]);
      const std::set<int> key = level[task] == count ? std::set{none} : after;
      const bool shares = !plain && !tasks_[task].product && !tasks_[task].custom;
      const std::size_t slots = slots_of(task);
      if (shares && open.contains(key) && slots_used[open[key]] + slots <= most_slots) {
        launch_of[task] = open[key];
      } else {
        launch_of[task] = static_cast<int>(plan.launches.size());
        plan.launches.emplace_back();
        slots_used.push_back(0);
        if (shares) open[key] = launch_of[task];
      }
      Launch& launch = plan.launches[launch_of[task]];
      slots_used[launch_of[task]] += slots;
      launch.after.insert(launch.after.end(), after.begin(), after.end());
      for (const int member : chains_[task]) launch.tasks.push_back(std::move(tasks_[member]));
    }
    plan.slots = std::move(slots_);
    return plan;
  }

  std::vector<Slot> slots_;
  std::vector<Task> tasks_;
  std::vector<int> writer_;
  std::vector<std::vector<int>> readers_;
  Precedence order_;
  /// The first task of each task's chain, and the chain that each such task leads.
  std::vector<int> leader_;
  std::vector<std::vector<int>> chains_;
};

}  // namespace

Plan schedule(Kernels kernels, bool plain) { return Scheduler(std::move(kernels)).run(plain); }

}  // namespace lamina::detail
