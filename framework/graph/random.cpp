#include <lamina/graph/random.hpp>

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
  const Value bits =
      detail::mix(RandomState::next_key(*this), reshape(arange(shape.size(), DType::i64), shape));
  const Value rest = bits - detail::quotient(bits, count) * count;
  return where(rest < 0, rest + count, rest) + low;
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

}  // namespace lamina
