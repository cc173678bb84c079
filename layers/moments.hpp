#pragma once

#include "framework/graph/primitives.hpp"

namespace lamina::detail {

/// The biased variance of `x`, whose mean over `axes` is `average`.
inline Value variance_of(Value x, Value average, const Axes& axes) {
  // Float sums resolve any spread that bf16 can express, so one pass will do. Below their rounding error
  // the difference is noise, and might be zero: the floor keeps such a channel from blowing up.
  if (x.dtype() == DType::bf16) {
    const Value variance = mean(square(widened(x)), axes, true) - square(average);
    const Value noise = detach(square(average)) * 0x1p-23;
    return where(variance < noise, noise, variance);
  }
  // The identity holds for any constant shift, to every order of derivative. This one avoids
  // cancellation, and detaching it saves the backward pass a second sweep.
  const Value shift = detach(average);
  return mean(square(x - shift), axes, true) - square(average - shift);
}

}  // namespace lamina::detail
