#pragma once

#include <cstdint>
#include <functional>

#include <lamina/core/tensor.hpp>

namespace lamina {

/// Makes a parameter's first values, in any real type. `seed` follows from the model's seed and the
/// parameter's path.
using Initializer = std::function<Tensor(const Shape& shape, std::uint64_t seed)>;

Initializer constant(double value);
Initializer zeros();
Initializer ones();
/// Uniform between `low` and `high`.
Initializer uniform(double low, double high);
Initializer normal(double mean = 0, double deviation = 1);
/// torch.nn.init.xavier_uniform_.
Initializer glorot_uniform();

}  // namespace lamina
