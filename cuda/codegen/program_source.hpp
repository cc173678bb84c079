#pragma once

#include <string>
#include <vector>

#include "framework/plan/plan.hpp"

namespace lamina::detail::cuda {

/// Numbers the slots of one task in the order of first use, so that equal tasks get equal text.
class SlotTable {
 public:
  SlotTable() = default;
  /// A product's operands are 0 and 1, even if they are one slot.
  explicit SlotTable(const std::array<SlotId, 2>& operands) : slots_(operands.begin(), operands.end()) {}

  int number(SlotId slot);
  const std::vector<SlotId>& slots() const { return slots_; }

 private:
  std::vector<SlotId> slots_;
};

/// `layout` as a C++ expression.
std::string source_of(const Im2colLayout& layout);

/// The most neighbouring columns, up to `limit`, that a thread can take at once.
int widest_lanes(const Program& program, int limit);
/// The structs `Body`, for `lanes` columns at a time, and `Finish`, as cuda/kernels/loops.cuh describes them.
std::string programs_of(const Task& task, int lanes, SlotTable& slots);

}  // namespace lamina::detail::cuda
