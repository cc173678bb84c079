#pragma once

#include "framework/plan/assembler.hpp"

namespace lamina::detail {

/// The order of loops that walks the largest accesses most nearly in sequence.
std::vector<int> memory_order(const Program& program, const std::vector<Slot>& slots);
/// The order of axes, outermost first, in which the loops in `order` write elements `at` in sequence.
std::vector<int> axes_following(const std::vector<int>& order, const Coordinates& at);

}  // namespace lamina::detail
