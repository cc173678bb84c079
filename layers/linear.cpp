#include <lamina/layers/linear.hpp>

#include <lamina/layers/basic.hpp>

#include "framework/graph/trace.hpp"
#include "layers/affine.hpp"

namespace lamina {

Value detail::Linear::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const Initializer initial = detail::fan_in_uniform(x.shape()[-1]);
  const Value y = linear(x, self.parameter("weight", {features, x.shape()[-1]}, initial));
  return options.bias ? detail::plus_bias(y, self.parameter("bias", {features}, initial)) : y;
}

Value detail::Lora::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const Value y = layer(self, x);
  const std::int64_t width = x.shape()[-1];
  const Value down = self.parameter("lora_A.weight", {options.rank, width}, fan_in_uniform(width));
  const Value up = self.parameter("lora_B.weight", {layer.features, options.rank}, zeros());
  const double scale = options.alpha / static_cast<double>(options.rank);
  Trace::current().step.adapters.push_back({self.path(), up, scale});
  return y + linear(linear(dropout(options.dropout)(self, x), down), up) * scale;
}

}  // namespace lamina
