#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail {

/// Where each logical axis of a tensor lies in memory.
struct Layout {
  /// 0 for axes of size 1.
  Strides strides;
  std::int64_t elements;
  /// Whether a reader counts on zeros in the padding. Layouts that differ only in this are equal.
  bool zeroed = true;

  /// With axes in `order`, outermost first, and the last padded to a multiple.
  static Layout ordered(const Shape& shape, const std::vector<int>& order, int multiple = 1);
  static Layout row_major(const Shape& shape);
  static Layout channels_last(const Shape& shape, int channel_axis, int multiple = 1);
  auto operator<=>(const Layout& other) const {
    return std::tie(strides, elements) <=> std::tie(other.strides, other.elements);
  }
  bool operator==(const Layout& other) const { return std::is_eq(*this <=> other); }
};

/// The strides that find the same elements in shape `to`, if there are any.
std::optional<Strides> reshaped(const Shape& from, const Strides& strides, const Shape& to);

}  // namespace lamina::detail
