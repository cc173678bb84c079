#pragma once

// Matrices of 8-bit integers with a scale for each row, and the ops that take them as they are.

#include <optional>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

struct Quantized {
  /// Bytes [rows, depth], with a zero point of 128.
  Value codes;
  /// Floats [rows].
  Value scales;
};

/// The largest magnitude of each row becomes 127.
Quantized quantize_rows(Value matrix);
/// The reals that it stands for, which `find_quantized` traces back.
Value dequantize(const Quantized& matrix, DType dtype);
std::optional<Quantized> find_quantized(Value x);

/// `x` [rows, depth] times the transpose of `weight`, in floats.
Value integer_linear(Value x, const Quantized& weight);

}  // namespace lamina::detail
