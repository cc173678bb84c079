#pragma once

// What the layers that multiply by a weight and add a bias share.

#include <cmath>
#include <optional>

#include <lamina/graph/initializers.hpp>
#include <lamina/graph/ops.hpp>

namespace lamina::detail {

/// PyTorch's default for the weights and biases of linear, convolution and recurrent layers.
inline Initializer fan_in_uniform(std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return lamina::uniform(-bound, bound);
}

/// A float bias doesn't widen a product of halves.
inline Value plus_bias(Value product, const std::optional<Value>& bias) {
  return bias ? cast(product + *bias, product.dtype()) : product;
}

}  // namespace lamina::detail
