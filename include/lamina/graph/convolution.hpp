#pragma once

// Ops that slide a window over the one to three spatial axes of `x` [batch, channels, ...]. They add no
// bias, whatever `options.bias` says: that is the layers' concern.

#include <lamina/graph/value.hpp>
#include <lamina/graph/window.hpp>

namespace lamina {

/// Cross-correlates `x` with `weight` [filters, channels / groups, ...].
Value convolution(Value x, Value weight, const ConvOptions& options = {});
/// The adjoint of a convolution, with `weight` [channels, filters / groups, ...].
Value conv_transpose(Value x, Value weight, const ConvTransposeOptions& options = {});
/// The largest of each window. The first of tied elements gets the gradient.
Value max_pool(Value x, PerAxis kernel, const PoolOptions& options = {});
/// The mean of each window.
Value avg_pool(Value x, PerAxis kernel, const PoolOptions& options = {});

}  // namespace lamina
