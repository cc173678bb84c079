#pragma once

#include <cstdint>
#include <functional>

#include <lamina/core/tensor.hpp>

namespace lamina {

/// Makes a parameter's first values, in any real type. `seed` follows from the model's seed and the
/// parameter's path.
using Initializer = std::function<Tensor(const Shape& shape, std::uint64_t seed)>;

/// The same number everywhere.
Initializer constant(double value);
Initializer zeros();
Initializer ones();
/// Uniform between `low` and `high`.
Initializer uniform(double low, double high);
/// Normally distributed.
Initializer normal(double mean = 0, double deviation = 1);

// These need two axes or more. The fan in is the size without the first, the fan out without the second.

/// For `he_uniform` and `he_normal`.
struct HeOptions {
  /// Of the leaky ReLU that follows.
  double slope = 0;
  /// Keeps the variance of gradients, instead of that of activations.
  bool fan_out = false;
};
/// torch.nn.init.kaiming_uniform_ and kaiming_normal_.
Initializer he_uniform(const HeOptions& options = {});
Initializer he_normal(const HeOptions& options = {});
/// torch.nn.init.xavier_uniform_ and xavier_normal_.
Initializer glorot_uniform(double gain = 1);
Initializer glorot_normal(double gain = 1);
/// torch.nn.init.orthogonal_: all axes after the first count as the columns.
Initializer orthogonal(double gain = 1);
/// torch.nn.init.dirac_: a convolution's filter that passes on as many of its channels as it can.
Initializer dirac(int groups = 1);

}  // namespace lamina
