#pragma once

#include <string>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail::cuda {

/// Numbers the slots of one task in the order of first use, so that equal tasks get equal text.
class SlotTable {
 public:
  int number(SlotId slot);
  const std::vector<SlotId>& slots() const { return slots_; }

 private:
  std::vector<SlotId> slots_;
};

/// The name of `dtype` in memory, in kernels.
std::string memory_type(DType dtype);
/// `layout` as a C++ expression.
std::string source_of(const Im2colLayout& layout);

/// The most neighbouring columns, up to `limit`, that a thread can take at once.
int widest_lanes(const Program& program, int limit);
/// The body of a struct that runs `program` for `lanes` columns, as cuda/kernels/loops.cuh describes.
std::string source_of(const Program& program, int lanes, SlotTable& slots);

}  // namespace lamina::detail::cuda
