#pragma once

#include <vector>

#include <lamina/graph/ops.hpp>

namespace lamina::detail {

/// One value for each channel, shaped to broadcast over `x` [batch, channels, ...].
inline Value per_channel(Value values, Value x) {
  Shape shape{1, x.shape()[1]};
  while (shape.rank() < x.shape().rank()) shape.push_back(1);
  return reshape(values, shape);
}

inline std::vector<int> spatial_axes(Value x) {
  std::vector<int> axes;
  for (int axis = 2; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace lamina::detail
