#include "framework/plan/layout.hpp"

#include <algorithm>

#include "framework/core/bytes.hpp"

namespace lamina::detail {

Layout Layout::ordered(const Shape& shape, const std::vector<int>& order, int multiple) {
  Layout layout{Strides(shape.rank()), 1};
  for (int at = shape.rank() - 1; at >= 0; --at) {
    const int axis = order[at];
    if (shape[axis] > 1) layout.strides[axis] = layout.elements;
    layout.elements *= at == shape.rank() - 1 ? round_up(shape[axis], multiple) : shape[axis];
  }
  return layout;
}

Layout Layout::row_major(const Shape& shape) {
  std::vector<int> order = first_numbers(shape.rank());
  return ordered(shape, order);
}

Layout Layout::channels_last(const Shape& shape, int channel_axis, int multiple) {
  std::vector<int> order = first_numbers(shape.rank());
  std::rotate(order.begin() + channel_axis, order.begin() + channel_axis + 1, order.end());
  return ordered(shape, order, multiple);
}

std::optional<Strides> reshaped(const Shape& from, const Strides& strides, const Shape& to) {
  std::vector<Run> runs = runs_of({.extents = {from.begin(), from.end()}}, strides, 0, from.rank());
  Strides result(to.rank());
  for (int axis = to.rank() - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    Run& run = runs.back();
    if (run.extent % to[axis] != 0) return std::nullopt;
    result[axis] = run.stride;
    run = {run.extent / to[axis], run.stride * to[axis]};
    if (run.extent == 1) runs.pop_back();
  }
  return result;
}

}  // namespace lamina::detail
