// List scheduling. Launches that free memory or take little keep their order, which lets independent ones
// overlap. The others wait, and then go in the order of the trace, which finishes one branch at a time.

#include <algorithm>
#include <queue>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"

namespace lamina::detail {

std::vector<std::vector<int>> users_of_slots(const Plan& plan, bool only_writers) {
  std::vector<std::vector<int>> users(plan.slots.size());
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    for (const Task& task : plan.launches[at].tasks) {
      for (const std::vector<SlotId>& slots :
           {only_writers ? std::vector<SlotId>() : task.reads(), task.writes()}) {
        for (const SlotId slot : slots) {
          std::vector<int>& own = users[plan.slots[slot].alias != none ? plan.slots[slot].alias : slot];
          if (own.empty() || own.back() != at) own.push_back(at);
        }
      }
    }
  }
  return users;
}

namespace {

class ListScheduler {
 public:
  ListScheduler(const Plan& plan, std::int64_t small_bytes)
      : plan_(plan),
        small_bytes_(small_bytes),
        users_(users_of_slots(plan)),
        users_left_(users_.size()),
        states_(plan.launches.size()) {
    for (SlotId slot = 0; slot < std::ssize(users_); ++slot) {
      const Slot& memory = plan.slots[slot];
      if (memory.kind != Slot::Kind::scratch || !memory.in_arena() || memory.padded) continue;
      users_left_[slot] = users_[slot].size();
      for (const int user : users_[slot]) states_[user].slots.push_back(slot);
      if (users_[slot].size() > 1) states_[users_[slot].front()].growth += memory.bytes();
    }
    for (int at = 0; at < std::ssize(states_); ++at) {
      states_[at].waiting = plan.launches[at].after.size();
      for (const int before : plan.launches[at].after) states_[before].successors.push_back(at);
      offer(at);
    }
  }

  std::vector<int> run() {
    std::vector<int> sequence;
    while (!ready_.empty()) {
      const int at = ready_.top().back();
      ready_.pop();
      if (std::exchange(states_[at].done, true)) continue;
      sequence.push_back(at);
      for (const SlotId slot : states_[at].slots) {
        if (--users_left_[slot] != 1) continue;
        const int last = *std::ranges::find_if(users_[slot], [&](int user) { return !states_[user].done; });
        states_[last].growth -= plan_.slots[slot].bytes();
        offer(last);
      }
      for (const int next : states_[at].successors) --states_[next].waiting, offer(next);
    }
    return sequence;
  }

 private:
  struct State {
    std::vector<SlotId> slots;
    std::vector<int> successors;
    std::size_t waiting = 0;
    /// The bytes that it makes live, less those that it frees.
    std::int64_t growth = 0;
    bool done = false;
  };

  void offer(int at) {
    if (states_[at].waiting > 0) return;
    const bool is_large = states_[at].growth > small_bytes_;
    ready_.push({is_large ? 1 : 0, is_large ? plan_.launches[at].tasks[0].node : 0, at});
  }

  const Plan& plan_;
  std::int64_t small_bytes_;
  std::vector<std::vector<int>> users_;
  std::vector<std::size_t> users_left_;
  std::vector<State> states_;
  std::priority_queue<std::array<int, 3>, std::vector<std::array<int, 3>>, std::greater<>> ready_;
};

}  // namespace

void order_by_liveness(Plan& plan, const Target::Costs& costs) {
  const std::vector<int> sequence = ListScheduler(plan, costs.launch_bytes).run();
  std::vector<int> position(sequence.size());
  std::vector<Launch> launches;
  for (const int at : sequence) {
    position[at] = static_cast<int>(launches.size());
    for (int& before : launches.emplace_back(std::move(plan.launches[at])).after) before = position[before];
  }
  plan.launches = std::move(launches);
}

}  // namespace lamina::detail
