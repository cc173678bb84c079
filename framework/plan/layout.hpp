#pragma once

#include <optional>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail {

/// Where each logical axis of a tensor lies in memory.
struct Layout {
  /// 0 for axes of size 1.
  Strides strides;
  std::int64_t elements;

  /// With axes in `order`, outermost first, and the last padded to a multiple.
  static Layout ordered(const Shape& shape, const std::vector<int>& order, int multiple = 1);
  static Layout row_major(const Shape& shape);
  static Layout channels_last(const Shape& shape, int channel_axis, int multiple = 1);
  auto operator<=>(const Layout&) const = default;
};

/// The strides that find the same elements in shape `to`, if there are any.
std::optional<Strides> reshaped(const Shape& from, const Strides& strides, const Shape& to);

}  // namespace lamina::detail
