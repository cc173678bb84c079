#pragma once

#include "framework/graph/primitives.hpp"

namespace lamina::detail {

/// The elements that a normalisation takes together: those along `axes`, and `by_rank` of one rank only.
struct NormGroups {
  Axes axes;
  Shape shape;
  bool by_rank = false;

  /// How many elements each has.
  Value size(DType dtype) const {
    std::int64_t count = 1;
    for (const int axis : axes.list) count *= shape[axis];
    if (!by_rank) return static_cast<double>(count);
    Shape samples = shape;
    for (int axis = 1; axis < shape.rank(); ++axis) samples[axis] = 1;
    return sum_by_rank(full(samples, static_cast<double>(count) / static_cast<double>(shape[0]), dtype),
                       axes);
  }
  Value mean_of(Value x) const {
    return by_rank ? sum_by_rank(x, axes) / size(x.dtype()) : mean(x, axes, true);
  }
  /// Gives each element its group's value.
  Value broadcast(Value values) const { return by_rank ? broadcast_by_rank(values, axes, shape) : values; }
};

/// The biased variance of `x`, whose mean is `average`.
inline Value variance_of(Value x, Value average, const NormGroups& groups) {
  // Float sums resolve any spread that a half can express, so one pass will do. Below their rounding error
  // the difference is noise, and might be zero: the floor keeps such a channel from blowing up.
  if (is_half(x.dtype())) {
    const Value variance = groups.mean_of(square(widened(x))) - square(average);
    const Value noise = detach(square(average)) * 0x1p-23;
    return where(variance < noise, noise, variance);
  }
  // The identity holds for any constant shift, to every order of derivative. This one avoids
  // cancellation, and detaching it saves the backward pass a second read.
  const Value shift = detach(average);
  return groups.mean_of(square(x - groups.broadcast(shift))) - square(average - shift);
}

}  // namespace lamina::detail
