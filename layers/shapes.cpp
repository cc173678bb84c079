#include <lamina/layers/shapes.hpp>

#include <algorithm>
#include <vector>

#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"

namespace lamina {
namespace {

/// The entry that stands in for each position `at`, which may lie outside an axis of `size`.
Value folded_back(Value at, std::int64_t size, PadMode mode) {
  const std::int64_t last = size - 1;
  if (mode == PadMode::reflect) return last - abs(last - abs(at));
  if (mode == PadMode::replicate) return minimum(maximum(at, 0), last);
  return where(at < 0, at + size, where(at > last, at - size, at));
}

double ratio(std::int64_t a, std::int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

// Both make `to` entries, which lie `step` entries of `x` apart.
Value resample_nearest(Value x, int axis, std::int64_t to, double step) {
  const std::int64_t from = x.shape()[axis];
  if (to % from == 0 && step == ratio(from, to)) {
    const Shape in = x.shape();
    return reshape(broadcast_to(reshape(x, in.inserted(axis + 1, 1)), in.inserted(axis + 1, to / from)),
                   in.erased(axis).inserted(axis, to));
  }
  // In float, to round as PyTorch does.
  const Value at = arange(to, DType::f32) * step;
  return detail::take(x, axis, minimum(cast(at, DType::i64), from - 1));
}

Value resample_linear(Value x, int axis, std::int64_t to, double step, bool align_corners) {
  const std::int64_t from = x.shape()[axis];
  if (to == from) return x;
  const Value entry = arange(to, DType::f64);
  const Value at = align_corners ? entry * ratio(from - 1, std::max<std::int64_t>(to - 1, 1))
                                 : maximum((entry + 0.5) * step - 0.5, 0);
  const Value below = cast(at, DType::i64);
  const Value share = detail::along(cast(at - below, x.dtype()), axis, x);
  return (1 - share) * detail::take(x, axis, below) +
         share * detail::take(x, axis, minimum(below + 1, from - 1));
}

}  // namespace

Value detail::Reshape::operator()(Scope& /*self*/, Value x) const {
  return reshape(x, output(x.shape().erased(0)).inserted(0, x.shape()[0]));
}

Value detail::Permute::operator()(Scope& /*self*/, Value x) const {
  output(x.shape().erased(0));
  std::vector axes{0};
  for (const std::int64_t axis : order) axes.push_back(static_cast<int>(axis < 0 ? axis : axis + 1));
  return permute(x, axes);
}

Value detail::Pad::operator()(Scope& /*self*/, Value x) const {
  const Shape in = x.shape();
  const Shape out = output(in.erased(0)).inserted(0, in[0]);
  for (int i = 0; i < amounts.rank(); i += 2) {
    const int axis = in.rank() - 1 - i / 2;
    if (options.mode == PadMode::constant) {
      x = pad(x, axis, amounts[i], amounts[i + 1], options.value);
    } else if (out[axis] != in[axis]) {
      x = detail::take(x, axis, folded_back(arange(out[axis]) - amounts[i], in[axis], options.mode));
    }
  }
  return x;
}

Value detail::Upsample::operator()(Scope& /*self*/, Value x) const {
  const Shape out = output(x.shape().erased(0)).inserted(0, x.shape()[0]);
  const bool blends = options.mode == Interpolation::linear;
  if (blends) x = detail::as_real(x);
  Value y = detail::widened(x);
  for (int axis = 2; axis < out.rank(); ++axis) {
    const double step = factor != 1 ? 1 / factor : ratio(x.shape()[axis], out[axis]);
    y = blends ? resample_linear(y, axis, out[axis], step, options.align_corners)
               : resample_nearest(y, axis, out[axis], step);
  }
  return cast(y, x.dtype());
}

}  // namespace lamina
