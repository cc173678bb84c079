#include <algorithm>
#include <limits>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"

namespace lamina::detail {
namespace {

constexpr std::int64_t alignment = 256;

struct Tenant {
  Slot* slot;
  /// The launches that touch it, in order.
  std::vector<int> users;
  int first;
  int last;

  std::int64_t end() const { return slot->offset + round_up(slot->bytes(), alignment); }
};

std::vector<Tenant> find_tenants(Plan& plan, int overlap) {
  std::vector<std::vector<int>> users(plan.slots.size());
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    for (const Task& task : plan.launches[at].tasks) {
      for (const SlotId slot : task.reads()) users[slot].push_back(at);
      for (const SlotId slot : task.writes()) users[slot].push_back(at);
    }
  }
  std::vector<Tenant> tenants;
  for (std::size_t id = 0; id < plan.slots.size(); ++id) {
    Slot& slot = plan.slots[id];
    if (!slot.in_arena()) continue;
    if (slot.kind != Slot::Kind::scratch || slot.padded) {
      tenants.push_back({&slot, {}, 0, std::numeric_limits<int>::max()});
    } else if (!users[id].empty()) {
      tenants.push_back({&slot, users[id], users[id].front(), users[id].back() + overlap});
    }
  }
  return tenants;
}

/// Leaves each launch only the predecessors that no other predecessor already waits for.
void drop_implied_order(std::vector<Launch>& launches) {
  Precedence order;
  for (Launch& launch : launches) {
    const int at = order.add();
    std::vector<int> candidates = std::exchange(launch.after, {});
    std::ranges::sort(candidates, std::greater{});
    for (const int before : candidates) {
      if (order.follows(at, before)) continue;
      launch.after.push_back(before);
      order.require(before, at);
    }
  }
}

}  // namespace

void place_memory(Plan& plan, int overlap) {
  std::vector<Tenant> tenants = find_tenants(plan, overlap);
  std::ranges::stable_sort(tenants, std::greater{},
                           [](const Tenant& tenant) { return tenant.slot->bytes(); });

  // Largest first, each at the lowest offset that is free for all of its life.
  std::vector<const Tenant*> by_offset;
  for (const Tenant& tenant : tenants) {
    for (const Tenant* other : by_offset) {
      if (other->last < tenant.first || tenant.last < other->first) continue;
      if (tenant.end() <= other->slot->offset) break;
      tenant.slot->offset = std::max(tenant.slot->offset, other->end());
    }
    const auto offset = [](const Tenant* placed) { return placed->slot->offset; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset(&tenant), {}, offset), &tenant);
    plan.arena_bytes = std::max(plan.arena_bytes, tenant.end());
  }

  for (const Tenant& heir : tenants) {
    for (const Tenant& old : tenants) {
      if (old.last >= heir.first || old.end() <= heir.slot->offset || heir.end() <= old.slot->offset)
        continue;
      std::vector<int>& after = plan.launches[heir.first].after;
      after.insert(after.end(), old.users.begin(), old.users.end());
    }
  }
  drop_implied_order(plan.launches);
}

}  // namespace lamina::detail
