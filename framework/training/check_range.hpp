#pragma once

#include <cmath>
#include <string_view>

#include "framework/core/fail.hpp"

namespace lamina::detail {

/// Throws unless `low <= value < high`, so NaN and infinity never pass.
inline void check_range(std::string_view what, double value, double low = 0, double high = HUGE_VAL) {
  if (value >= low && value < high) return;
  if (high == HUGE_VAL) fail("{} must be finite and at least {}, not {}", what, low, value);
  fail("{} must be at least {} and below {}, not {}", what, low, high, value);
}

}  // namespace lamina::detail
