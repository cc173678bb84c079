#pragma once

#include <vector>

#include "framework/graph/step_context.hpp"

namespace lamina::detail::onnx {

/// For each gate of a recurrent node, its place among PyTorch's.
inline std::vector<int> gate_order(Recurrence::Cell cell) {
  if (cell == Recurrence::Cell::lstm) return {0, 3, 1, 2};
  if (cell == Recurrence::Cell::gru || cell == Recurrence::Cell::gru_reset_first) return {1, 0, 2};
  return {0};
}

}  // namespace lamina::detail::onnx
