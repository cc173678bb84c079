#include <lamina/graph/random.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

using detail::RandomState;

Value RandomState::next_key(const Random& random) {
  const Value key = mix(random.key_, 0);
  random.key_.assign(key);
  return key;
}

namespace {

Value raw_integers(const Random& random, const Shape& shape) {
  return detail::mix(RandomState::next_key(random), reshape(arange(shape.size(), DType::i64), shape));
}

}  // namespace

Random::Random(std::uint64_t seed)
    : key_(detail::scalar_tensor(fn::mix(static_cast<std::int64_t>(seed), 1))) {}

Value Random::uniform(const Shape& shape) const {
  return detail::uniform(RandomState::next_key(*this), shape);
}

Value Random::normal(const Shape& shape) const {
  const Value radius = sqrt(-2 * log(1 - uniform(shape)));
  return radius * cos(2 * std::numbers::pi * uniform(shape));
}

Value Random::integers(const Shape& shape, std::int64_t low, std::int64_t high) const {
  std::int64_t count = 0;
  if (__builtin_sub_overflow(high, low, &count) || count < 1 || count > Shape::max_size)
    detail::fail("integers: from {} up to {} there must be 1 to 2^48 of them", low, high);
  return raw_integers(*this, shape) % count + low;
}

Value Random::integers(const Shape& shape, Value low, Value high) const {
  if (is_real(low.dtype()) || is_real(high.dtype()))
    detail::fail("integers: the bounds must be integers, not {} and {}", low.dtype(), high.dtype());
  low = cast(low, DType::i64), high = cast(high, DType::i64);
  const Value is_valid = high > low && (high >> 1) - (low >> 1) <= Shape::max_size / 2;
  detail::Trace::current().refuse(!is_valid, "integers: from low up to high there must be 1 to 2^48 of them");
  const Value count = where(is_valid, high, 1) - where(is_valid, low, 0);
  return raw_integers(*this, shape) % broadcast_to(count, shape) + low;
}

Value Random::categorical(Value logits) const {
  // Gumbel's noise, kept finite so that it never lifts or sinks an impossible class. Beside large logits it
  // would be rounded away.
  const Value wide = detail::widened(detail::as_real(logits));
  const Value largest = amax(wide, -1, true);
  detail::Trace::current().refuse(
      !(abs(largest) < HUGE_VAL),
      "categorical: a row of logits holds NaN or plus infinity, or is all minus infinity");
  return argmax(wide - largest - log(-log(maximum(uniform(logits.shape()), 0x1p-25))), -1);
}

Value Random::categorical(Value logits, const SamplingOptions& options) const {
  const auto& [temperature, top_k, top_p] = options;
  const bool is_valid =
      temperature >= 0 && temperature < HUGE_VAL && top_k.value_or(1) > 0 && top_p > 0 && top_p <= 1;
  if (!is_valid)
    detail::fail(
        "categorical: the temperature must be 0 or more, top_k positive, and top_p above 0 and at most 1");
  logits = detail::widened(detail::as_real(logits));
  if (temperature > 0) logits = logits / temperature;
  const std::int64_t kept =
      temperature == 0 ? 1 : std::min(top_k.value_or(Shape::max_size), logits.shape()[-1]);
  if (kept == logits.shape()[-1] && top_p == 1) return categorical(logits);
  auto [best, indices] = topk(logits, kept);
  if (top_p < 1) {
    best = where(cumsum(pad(softmax(best, -1), -1, 1, -1), -1) >= top_p, -HUGE_VAL, best);
  }
  return squeeze(sum(where(arange(kept) == unsqueeze(categorical(best), -1), indices, 0), -1, true), -1);
}

}  // namespace lamina
