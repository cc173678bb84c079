#pragma once

#include <algorithm>

#include <lamina/core/dtype.hpp>

namespace lamina::detail {

/// Arithmetic on a half runs in float, and rounds its result.
constexpr bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
/// Float in place of a half.
constexpr DType widened(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

/// For results that easily leave the range of f16, as under PyTorch's autocast.
constexpr DType with_float_range(DType dtype) { return dtype == DType::f16 ? DType::f32 : dtype; }

/// The type of a result from operands of these two.
constexpr DType promoted(DType a, DType b) {
  return a != b && is_real(a) && is_real(b) ? std::max(widened(a), widened(b)) : std::max(a, b);
}

/// The type in which a product's terms are summed.
constexpr DType sum_type(Precision precision) {
  return precision == Precision::f64 ? DType::f64 : DType::f32;
}
/// The type to which its operands are rounded.
constexpr DType factor_type(Precision precision) {
  return precision == Precision::bf16  ? DType::bf16
         : precision == Precision::f16 ? DType::f16
                                       : sum_type(precision);
}

}  // namespace lamina::detail
