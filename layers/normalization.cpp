// The norms that take their statistics from each sample alone.

#include <lamina/layers/normalization.hpp>

#include <limits>
#include <numeric>
#include <vector>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"
#include "layers/moments.hpp"

namespace lamina {
namespace {

double checked_epsilon(const char* layer, double epsilon) {
  const bool valid = epsilon >= 0;
  if (!valid) detail::fail("{}: epsilon can't be {}", layer, epsilon);
  return epsilon;
}

std::vector<int> last_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

Shape last_sizes(Shape shape, int count) {
  while (shape.rank() > count) shape = shape.erased(0);
  return shape;
}

/// `x` with mean 0 and variance 1 over its last `count` axes; a half becomes float.
Value standardised(Value x, int count, double epsilon) {
  const Value wide = detail::widened(x);
  const Value average = mean(wide, last_axes(count), true);
  return (wide - average) * rsqrt(detail::variance_of(x, average, {last_axes(count), x.shape()}) + epsilon);
}

}  // namespace

Value detail::LayerNorm::operator()(Scope& self, Value x) const {
  const Shape sizes = last_sizes(output(x.shape().erased(0)), options.axes);
  x = detail::as_real(x);
  Value y = standardised(x, options.axes, checked_epsilon("layer_norm", options.epsilon));
  std::vector operands{x};
  if (options.affine) y = y * operands.emplace_back(self.parameter("weight", sizes, ones()));
  if (options.affine && options.bias) y = y + operands.emplace_back(self.parameter("bias", sizes, zeros()));
  return composite(Normalization{Normalization::Kind::layer, options.epsilon, options.axes}, operands,
                   {cast(y, x.dtype())});
}

Value detail::RmsNorm::operator()(Scope& self, Value x) const {
  const Shape sizes = last_sizes(output(x.shape().erased(0)), options.axes);
  x = detail::as_real(x);
  const double epsilon =
      options.epsilon.value_or(x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                       : std::numeric_limits<float>::epsilon());
  Value y = detail::widened(x);
  y = y * rsqrt(mean(square(y), last_axes(options.axes), true) + checked_epsilon("rms_norm", epsilon));
  std::vector operands{x};
  if (options.affine) y = y * operands.emplace_back(self.parameter("weight", sizes, ones()));
  return composite(Normalization{Normalization::Kind::rms, epsilon, options.axes}, operands,
                   {cast(y, x.dtype())});
}

Value detail::GroupNorm::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  x = detail::as_real(x);
  // The spatial axes stay apart, so that the plan can keep the channels last.
  Shape grouped = x.shape().inserted(1, groups);
  grouped[2] /= groups;
  const double epsilon = checked_epsilon("group_norm", options.epsilon);
  Value y = reshape(standardised(reshape(x, grouped), grouped.rank() - 2, epsilon), x.shape());
  y = composite(Normalization{Normalization::Kind::group, epsilon, groups}, {x}, {y});
  if (options.affine) y = learned_bias()(self, learned_scale()(self, y));
  return cast(y, x.dtype());
}

Value detail::Adjustment::operator()(Scope& self, Value x) const {
  const int at = x.shape().erased(0).position(axis) + 1;
  x = detail::as_real(x);
  const Shape shape{x.shape()[at]};
  return cast(multiplies ? x * detail::along(self.parameter("weight", shape, ones()), at, x)
                         : x + detail::along(self.parameter("bias", shape, zeros()), at, x),
              x.dtype());
}

}  // namespace lamina
