#pragma once

#include <vector>

#include <lamina/graph/ops.hpp>

namespace lamina::detail {

/// `values` laid along `axis`, to broadcast over `x`.
inline Value along(Value values, int axis, Value x) {
  Shape shape;
  while (shape.rank() < x.shape().rank()) shape.push_back(1);
  shape[axis] = values.shape().size();
  return reshape(values, shape);
}

/// One value for each channel, shaped to broadcast over `x` [batch, channels, ...].
inline Value per_channel(Value values, Value x) { return along(values, 1, x); }

inline std::vector<int> spatial_axes(Value x) {
  std::vector<int> axes;
  for (int axis = 2; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace lamina::detail
