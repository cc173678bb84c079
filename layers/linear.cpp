#include <lamina/layers/linear.hpp>

#include "layers/affine.hpp"

namespace lamina {

Value detail::Linear::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const Initializer initial = detail::fan_in_uniform(x.shape()[-1]);
  const Value y = linear(x, self.parameter("weight", {features, x.shape()[-1]}, initial));
  return options.bias ? detail::plus_bias(y, self.parameter("bias", {features}, initial)) : y;
}

}  // namespace lamina
