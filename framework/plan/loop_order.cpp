#include "framework/plan/loop_order.hpp"

#include <algorithm>

#include "framework/core/bytes.hpp"

namespace lamina::detail {

std::vector<int> memory_order(const Program& program, const std::vector<Slot>& slots) {
  std::map<Strides, std::int64_t> traffic;
  const auto count = [&](const Access& access, std::int64_t weight) {
    if (access.slot == none) return;
    weight *= static_cast<std::int64_t>(size_of(slots[access.slot].dtype));
    for (int loop = 0; loop < program.loops(); ++loop)
      weight *= access.strides[loop] == 0 ? 1 : program.extents[loop];
    traffic[access.strides] += weight;
  };
  // Caches forgive scattered loads far more than scattered stores.
  std::map<SlotId, int> loads;
  for (const Instruction& instruction : program.code)
    count(instruction.access, ++loads[instruction.access.slot] <= 4 ? 1 : 0);
  for (const Store& store : program.stores) count(store.access, 3);
  // How strongly the accesses want loop `a` inside loop `b`.
  const auto wants_inside = [&](int a, int b) {
    std::int64_t votes = 0;
    for (const auto& [strides, bytes] : traffic) {
      if (strides[a] != 0 && strides[b] != 0 && strides[a] != strides[b])
        votes += strides[a] < strides[b] ? bytes : -bytes;
    }
    return votes;
  };
  // Accesses may disagree, so this is no ordering that std::sort could take.
  std::vector<int> order = first_numbers(program.extents.size());
  for (std::size_t next = 1; next < order.size(); ++next) {
    std::size_t place = next;
    for (std::size_t before = next; before-- > 0;) {
      const std::int64_t votes = wants_inside(order[before], order[next]);
      if (votes < 0) break;
      if (votes > 0) place = before;
    }
    std::rotate(order.begin() + place, order.begin() + next, order.begin() + next + 1);
  }
  return order;
}

std::vector<int> axes_following(const std::vector<int>& order, const Coordinates& at) {
  std::vector<int> axes = first_numbers(at.size());
  std::vector<std::size_t> depth(at.size());
  for (const int axis : axes) {
    if (!at[axis].terms.empty()) return axes;
    for (std::size_t position = 0; position < order.size(); ++position) {
      if (at[axis].strides[order[position]] != 0) depth[axis] = position;
    }
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return depth[axis]; });
  return axes;
}

}  // namespace lamina::detail
