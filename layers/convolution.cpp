#include <lamina/layers/convolution.hpp>

#include "layers/affine.hpp"
#include "layers/channels.hpp"

namespace lamina {
namespace {

/// Runs `op` with a weight [`first`, `second` / groups, kernel...], and adds the bias.
template <class Layer, class Op>
Value convolve(Scope& self, const Layer& layer, const Op& op, Value x, std::int64_t first,
               std::int64_t second) {
  Shape weight{first, second / layer.options.groups};
  for (int axis = 0; axis < layer.rank; ++axis) weight.push_back(layer.kernel[axis]);
  const Initializer initial = detail::fan_in_uniform(weight.erased(0).size());
  const Value y = op(x, self.parameter("weight", weight, initial), layer.options);
  if (!layer.options.bias) return y;
  return detail::plus_bias(y, detail::per_channel(self.parameter("bias", {layer.filters}, initial), y));
}

}  // namespace

Value detail::Conv::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  return convolve(self, *this, convolution, x, filters, x.shape()[1]);
}

Value detail::ConvTranspose::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  return convolve(self, *this, conv_transpose, x, x.shape()[1], filters);
}

}  // namespace lamina
