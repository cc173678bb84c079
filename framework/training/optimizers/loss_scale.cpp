#include "framework/training/optimizers/loss_scale.hpp"

#include <cmath>

#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

constexpr double least_scale = 0x1p-10;

/// From 0 or infinity it could never come back.
Value bounded(Value scale) { return clamp(scale, least_scale, 0x1p64); }

}  // namespace

std::vector<NamedVariable> LossScale::state() const {
  return {{"loss_scale", scale_}, {"loss_scale_steady", steady_}, {"loss_scale_overflowed", overflowed_}};
}

Value LossScale::scaled(Value loss) const { return widened(loss) * bounded(scale_); }

Value LossScale::unscale(std::vector<std::optional<Value>>& gradients, std::optional<Value> due) const {
  constexpr int growth_interval = 2000;
  std::vector sizes{full({1}, 0, DType::f32)};
  for (const std::optional<Value>& gradient : gradients) {
    if (gradient) sizes.push_back(reshape(sum(abs(cast(*gradient, DType::f32))), {1}));
  }
  const Value is_finite = sum(cat(sizes, 0)) < HUGE_VAL;
  const Value scale = bounded(scale_), inverse = 1 / scale;
  Trace::current().refuse(!is_finite && scale == least_scale,
                          "a gradient is infinite or NaN at any loss scale. If that doesn't happen in bf16, "
                          "a value is too large for f16");
  for (std::optional<Value>& gradient : gradients) {
    if (gradient) gradient = where(is_finite, *gradient * inverse, 0);
  }

  const Value is_clean = is_finite && overflowed_ == 0;
  const Value grows = is_clean && steady_ + 1 >= growth_interval;
  const Value next = bounded(scale * where(is_clean, where(grows, 2.0, 1.0), 0.5));
  const Value ends = due.value_or(full({}, 1, DType::boolean));
  scale_.assign(where(ends, next, scale_));
  steady_.assign(where(ends, where(is_clean && !grows, steady_ + 1, 0), steady_));
  overflowed_.assign(cast(!is_clean && !ends, DType::f64));
  return is_clean;
}

}  // namespace lamina::detail
