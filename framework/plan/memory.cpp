// Places the live intervals in the arena, the largest first, each at the lowest offset that stays free.

#include <algorithm>
#include <span>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"

namespace lamina::detail {
namespace {

std::int64_t aligned_bytes(const Slot& slot) { return round_up(slot.bytes(), 256); }

struct LiveInterval {
  SlotId slot;
  std::int64_t bytes;
  /// Launches.
  int first;
  int last;
  std::int64_t offset = 0;

  std::int64_t end() const { return offset + bytes; }
};

/// To keep the time linear, an interval seeks gaps only in its own batch. Earlier batches are a skyline.
void assign_offsets(std::vector<LiveInterval>& intervals, std::int64_t start, std::int64_t launches) {
  constexpr std::size_t batch_size = 1024;
  std::vector<std::int64_t> skyline(256, start);
  const auto columns = [&](const LiveInterval& interval) {
    const auto column = [&](int launch) { return skyline.begin() + launch * std::ssize(skyline) / launches; };
    return std::span(column(interval.first), column(interval.last) + 1);
  };
  std::ranges::stable_sort(intervals, std::greater{}, &LiveInterval::bytes);
  std::vector<LiveInterval> by_offset;
  for (LiveInterval& interval : intervals) {
    interval.offset = std::ranges::max(columns(interval));
    for (const LiveInterval& other : by_offset) {
      if (other.last < interval.first || interval.last < other.first) continue;
      if (interval.end() <= other.offset) break;
      interval.offset = std::max(interval.offset, other.end());
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, interval.offset, {}, &LiveInterval::offset),
                     interval);
    if (by_offset.size() < batch_size) continue;
    for (const LiveInterval& placed : std::exchange(by_offset, {})) {
      for (std::int64_t& height : columns(placed)) height = std::max(height, placed.end());
    }
  }
}

/// Which slot lay last at each offset.
class Occupants {
 public:
  /// Returns those that `slot` replaces.
  std::vector<SlotId> replace(std::int64_t begin, std::int64_t end, SlotId slot) {
    for (const std::int64_t border : {begin, end})
      from_.emplace(border, std::prev(from_.upper_bound(border))->second);
    std::vector<SlotId> old;
    for (auto at = from_.find(begin); at->first < end; at = from_.erase(at)) {
      if (at->second != none) old.push_back(at->second);
    }
    from_[begin] = slot;
    return old;
  }

 private:
  std::map<std::int64_t, SlotId> from_{{0, none}};
};

/// Drops the predecessors that another predecessor is known to wait for.
void drop_implied_order(std::vector<Launch>& launches) {
  Precedence order;
  for (Launch& launch : launches) {
    const int at = order.add();
    const std::set<int, std::greater<>> candidates(launch.after.begin(), launch.after.end());
    for (const int before : candidates) {
      if (!order.surely_follows(at, before)) order.require(before, at);
    }
    launch.after = order.needs(at);
  }
}

}  // namespace

void place_memory(Plan& plan, const Target::Costs& costs) {
  const std::vector<std::vector<int>> users = users_of_slots(plan);
  std::vector<LiveInterval> intervals;
  for (const bool padded : {true, false}) {
    for (SlotId id = 0; id < std::ssize(plan.slots); ++id) {
      Slot& slot = plan.slots[id];
      if (!slot.in_arena() || slot.padded != padded) continue;
      if (padded || slot.kind != Slot::Kind::scratch) {
        slot.offset = std::exchange(plan.arena_bytes, plan.arena_bytes + aligned_bytes(slot));
      } else if (!users[id].empty()) {
        intervals.push_back({id, aligned_bytes(slot), users[id].front(), users[id].back() + costs.overlap});
      }
    }
    if (padded) plan.padded_bytes = plan.arena_bytes;
  }

  assign_offsets(intervals, plan.arena_bytes, std::ssize(plan.launches) + costs.overlap);
  for (const LiveInterval& interval : intervals) {
    plan.slots[interval.slot].offset = interval.offset;
    plan.arena_bytes = std::max(plan.arena_bytes, interval.end());
  }
  if (costs.overlap == 0) return;

  // Where launches overlap, a slot's writers must wait for the users of what lay there before.
  const std::vector<std::vector<int>> writers = users_of_slots(plan, true);
  std::ranges::stable_sort(intervals, {}, &LiveInterval::first);
  Occupants occupants;
  for (const LiveInterval& interval : intervals) {
    for (const SlotId old : occupants.replace(interval.offset, interval.end(), interval.slot)) {
      for (const int writer : writers[interval.slot]) {
        std::vector<int>& after = plan.launches[writer].after;
        after.insert(after.end(), users[old].begin(), users[old].end());
      }
    }
  }
  drop_implied_order(plan.launches);
}

}  // namespace lamina::detail
