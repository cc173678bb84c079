#pragma once

#include <set>
#include <string>
#include <vector>

#include "framework/plan/plan.hpp"

namespace lamina::detail::cuda {

/// A kernel's addresses. They are numbered in the order of first use, and include the offset at which a task
/// starts in each slot, so that tasks which differ only in those get equal text.
struct SlotTable {
  struct Entry {
    SlotId slot;
    std::int64_t bytes = 0;
    bool operator==(const Entry&) const = default;
  };

  /// These are 0, 1 and so on, even if some are one slot.
  SlotTable(const std::vector<SlotId>& first = {}) {
    for (const SlotId slot : first) entries.push_back({slot});
  }
  int number(const Entry& entry);

  std::vector<Entry> entries;
  /// The slots whose rows lie in shared memory, as cuda/kernels/chain.cuh has them.
  std::set<SlotId> tiles;
};

/// `layout` as a C++ expression.
std::string source_of(const Im2colLayout& layout);

/// From this length on, a row may end in a partial pack.
inline constexpr std::int64_t least_ragged_row = 256;
/// The most neighbouring columns, up to `limit`, that a thread can take at once.
int widest_lanes(const Program& program, int limit);
/// In one row.
std::int64_t packs_of(Program program, int lanes);
/// The structs `Body`, for `lanes` columns at a time, and `Finish`, as cuda/kernels/loops.cuh describes them.
std::string programs_of(const Task& task, int lanes, SlotTable& slots);

}  // namespace lamina::detail::cuda
