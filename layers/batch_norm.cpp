#include <lamina/layers/normalization.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"
#include "layers/moments.hpp"

namespace lamina {

Value BatchNorm::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const bool valid = options.epsilon > 0 && options.momentum >= 0 && options.momentum <= 1;
  if (!valid)
    detail::fail("batch_norm: epsilon must be positive and momentum from 0 to 1, but they are {} and {}",
                 options.epsilon, options.momentum);
  x = detail::as_real(x);
  const Shape channels{x.shape()[1]};
  const Value weight =
      options.affine ? detail::per_channel(self.parameter("weight", channels, ones()), x) : 1;
  const Value bias = options.affine ? detail::per_channel(self.parameter("bias", channels, zeros()), x) : 0;
  const Variable running_mean = self.state("running_mean", Tensor::full(channels, 0));
  const Variable running_var = self.state("running_var", Tensor::full(channels, 1));
  const Variable batches = self.state("num_batches_tracked", Tensor::full({}, 0, DType::i64));

  const Value wide = detail::widened(x);
  Value average = detail::per_channel(running_mean, x);
  Value variance = detail::per_channel(running_var, x);
  const auto count = static_cast<double>(x.shape().erased(1).size());
  if (self.training() && count > 1) {
    std::vector<int> axes = detail::spatial_axes(x);
    axes.push_back(0);
    average = mean(wide, axes, true);
    variance = detail::variance_of(x, average, axes);
    const auto blend = [&](const Variable& running, Value seen) {
      running.assign((1 - options.momentum) * running + options.momentum * reshape(seen, channels));
    };
    blend(running_mean, average);
    blend(running_var, variance * (count / (count - 1)));
    batches.assign(batches + 1);
  }
  return cast((wide - average) * (weight * rsqrt(variance + options.epsilon)) + bias, x.dtype());
}

}  // namespace lamina
