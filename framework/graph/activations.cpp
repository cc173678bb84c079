#include <lamina/graph/activations.hpp>

#include <cmath>
#include <numbers>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

/// Rounds a half once, rather than after each op of `formula`.
template <class Formula>
Value in_float(Value x, const Formula& formula) {
  x = detail::as_real(x);
  return cast(formula(detail::widened(x)), x.dtype());
}

}  // namespace

Value leaky_relu(Value x, double slope) {
  return in_float(x, [&](Value v) { return where(v > 0, v, v * slope); });
}

Value clipped_relu(Value x, double ceiling) {
  const bool valid = ceiling > 0;
  if (!valid) detail::fail("clipped_relu: the ceiling must be positive, not {}", ceiling);
  return in_float(x, [&](Value v) { return where(v >= ceiling, ceiling, relu(v)); });
}

// Here and in softplus the inner `where` keeps the unused branch finite, or its gradient would be NaN.
Value elu(Value x, double alpha) {
  // At 0, as in PyTorch, the slope is alpha and the curvature 0.
  return in_float(
      x, [&](Value v) { return where(v > 0, v, alpha * where(v < 0, expm1(where(v < 0, v, 0)), v)); });
}

Value gelu(Value x, const GeluOptions& options) {
  return in_float(x, [&](Value v) {
    // (1 + tanh(u)) / 2 is the sigmoid of 2u.
    const double slope = 2 * std::sqrt(2 / std::numbers::pi);
    return v * (options.approximate ? sigmoid(v * (slope + 0.044715 * slope * square(v)))
                                    : detail::normal_cdf(v));
  });
}

Value silu(Value x) {
  return in_float(x, [](Value v) { return v * sigmoid(v); });
}

Value softplus(Value x, double beta) {
  if (!std::isnormal(beta)) detail::fail("softplus: beta must be finite and not zero, but is {}", beta);
  return in_float(x, [&](Value v) {
    const Value straight = v * beta > 20;
    return where(straight, v, log1p(exp(where(straight, 0, v * beta))) / beta);
  });
}

}  // namespace lamina
