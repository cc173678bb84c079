#include <lamina/layers/pooling.hpp>

#include <array>
#include <numeric>

#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"

namespace lamina {

Value detail::Pool::operator()(Scope& /*self*/, Value x) const {
  output(x.shape().erased(0));
  return averages ? avg_pool(x, kernel, options) : max_pool(x, kernel, options);
}

// Windows of unequal length are laid side by side, each filled up to the longest, and pooled as usual.
Value detail::AdaptivePool::operator()(Scope& /*self*/, Value x) const {
  const Shape in = x.shape().erased(0);
  const Shape out = output(in);
  x = detail::as_real(x);
  const DType dtype = x.dtype();
  if (averages) x = detail::widened(x);
  std::array<int, 3> longest{};
  for (int axis = 1; axis < in.rank(); ++axis) {
    const std::int64_t from = in[axis];
    const std::int64_t to = out[axis];
    const int taps = longest.at(axis - 1) = detail::narrow((from + 2 * to - 1 - std::gcd(from, to)) / to);
    if (from % to == 0) continue;
    const Value start = reshape(arange(to, DType::i64), {to, 1}) * from;
    const Value begin = detail::quotient(start, to);
    const Value end = detail::quotient(start + (from + to - 1), to);
    const Value source = begin + arange(taps, DType::i64);
    x = detail::take(x, axis + 1, reshape(minimum(source, end - 1), {-1}));
    if (!averages) continue;
    const Value share = where(source < end, taps / cast(end - begin, x.dtype()), 0);
    const Value weight = detail::along(share, axis + 1, x);
    x = where(weight > 0, x * weight, 0);  // an infinity must not meet a weight of 0
  }
  const auto [a, b, c] = longest;
  const PerAxis kernel = in.rank() == 2 ? a : in.rank() == 3 ? PerAxis(a, b) : PerAxis(a, b, c);
  return cast(averages ? avg_pool(x, kernel) : max_pool(x, kernel), dtype);
}

Value detail::GlobalPool::operator()(Scope& /*self*/, Value x) const {
  const Shape out = output(x.shape().erased(0)).inserted(0, x.shape()[0]);
  if (averages) return mean(x, detail::spatial_axes(x));
  const Value flat = reshape(x, out.inserted(2, -1));
  return reshape(max_pool(flat, detail::narrow(flat.shape()[2])), out);
}

}  // namespace lamina
