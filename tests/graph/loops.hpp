#pragma once

// For expected values that are written as plain loops.

#include <cstdint>
#include <vector>

#include <lamina/core/shape.hpp>

namespace lamina::test {

using Index = std::vector<std::int64_t>;

/// Every index of `shape`, in row-major order.
inline std::vector<Index> indices_of(const Shape& shape) {
  std::vector<Index> indices(shape.size(), Index(shape.rank()));
  for (std::int64_t flat = 0; flat < shape.size(); ++flat) {
    std::int64_t rest = flat;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      indices[flat][axis] = rest % shape[axis];
      rest /= shape[axis];
    }
  }
  return indices;
}

/// The row-major position of `index`. Axes of size 1 broadcast.
inline std::int64_t offset_of(const Shape& shape, const Index& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
  }
  return offset;
}

}  // namespace lamina::test
