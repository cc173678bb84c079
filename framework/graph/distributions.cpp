#include <lamina/graph/distributions.hpp>

#include <cmath>
#include <numbers>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

Shape shape_of(const Normal& normal) {
  return detail::broadcast_shapes("Normal", normal.mean.shape(), normal.deviation.shape());
}

/// The logarithm of what the density divides by.
Value log_normaliser(const Normal& normal) {
  return log(detail::widened(normal.deviation)) + std::log(2 * std::numbers::pi) / 2;
}

}  // namespace

Value Normal::sample(const Random& random) const { return mean + deviation * random.normal(shape_of(*this)); }

Value Normal::log_prob(Value x) const {
  return -0.5 * square((detail::widened(x) - mean) / deviation) - log_normaliser(*this);
}

Value Normal::entropy() const {
  const Value each = log_normaliser(*this) + 0.5;
  return broadcast_to(cast(each, detail::widened(each * mean).dtype()), shape_of(*this));
}

Value Categorical::log_prob(Value classes) const {
  if (logits.shape().rank() == 0 || classes.shape() != logits.shape().erased(-1))
    detail::fail("Categorical: logits {} need a class for each row, but got {}", logits.shape(),
                 classes.shape());
  return sum(where(one_hot(classes, logits.shape()[-1]), log_softmax(logits, -1), 0), -1);
}

Value Categorical::entropy() const {
  const Value logarithms = log_softmax(logits, -1);
  return -sum(exp(logarithms) * where(logarithms == -HUGE_VAL, 0, logarithms), -1);
}

}  // namespace lamina
