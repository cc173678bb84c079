#pragma once

#include <lamina/graph/value.hpp>
#include <lamina/graph/window.hpp>

namespace lamina {

/// Cross-correlates `x` [batch, channels, ...] with `weight` [filters, channels / groups, ...] over one
/// to three spatial axes. `options.bias` is the layer's concern.
Value convolution(Value x, Value weight, const ConvOptions& options = {});
/// The largest of each window over all axes of `x` after the second. The first of tied elements gets
/// the gradient.
Value max_pool(Value x, PerAxis kernel, const PoolOptions& options = {});

}  // namespace lamina
