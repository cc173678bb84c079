#pragma once

// Activations that are made of other ops, with PyTorch's gradients at their kinks. They compute halves in
// float. `relu`, `sigmoid`, `tanh`, `softmax` and `log_softmax` are in <lamina/graph/ops.hpp>.

#include <lamina/graph/value.hpp>

namespace lamina {

/// For `gelu`.
struct GeluOptions {
  /// Whether to use the form with tanh rather than the exact one.
  bool approximate = false;
};

/// `x` where it is positive, else `slope * x`.
Value leaky_relu(Value x, double slope = 0.01);
/// `x` held between 0 and `ceiling`.
Value clipped_relu(Value x, double ceiling = 6);
/// `x` where it is positive, else `alpha * (exp(x) - 1)`.
Value elu(Value x, double alpha = 1);
/// `x` times the normal distribution function of `x`.
Value gelu(Value x, const GeluOptions& options = {});
/// `x * sigmoid(x)`.
Value silu(Value x);
/// `log(1 + exp(beta * x)) / beta`, or `x` once `beta * x` passes 20.
Value softplus(Value x, double beta = 1);

}  // namespace lamina
