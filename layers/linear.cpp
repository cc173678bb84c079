#include <lamina/layers/linear.hpp>

#include <cmath>

#include "layers/channels.hpp"

namespace lamina {
namespace {

/// PyTorch's default for the weights and biases of linear and convolution layers.
Initializer fan_in_uniform(const Shape& weight) {
  const double bound = 1 / std::sqrt(static_cast<double>(weight.erased(0).size()));
  return uniform(-bound, bound);
}

}  // namespace

Value Linear::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const Shape weight{features, x.shape()[-1]};
  const Value y = linear(x, self.parameter("weight", weight, fan_in_uniform(weight)));
  if (!options.bias) return y;
  return cast(y + self.parameter("bias", {features}, fan_in_uniform(weight)), y.dtype());
}

Value Conv2d::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const Shape weight{filters, x.shape()[1] / options.groups, kernel[0], kernel[1]};
  const Value y = convolution(x, self.parameter("weight", weight, fan_in_uniform(weight)), options);
  if (!options.bias) return y;
  return cast(y + detail::per_channel(self.parameter("bias", {filters}, fan_in_uniform(weight)), y),
              y.dtype());
}

}  // namespace lamina
