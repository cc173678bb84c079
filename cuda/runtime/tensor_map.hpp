#pragma once

// Descriptions of tensors for Hopper's TMA, as cuda/kernels/hopper.cuh reads them. It moves the bits of
// halves, and rounds floats to tf32.

#include <array>
#include <cstddef>
#include <cstdint>

#include <lamina/core/dtype.hpp>

#include "cuda/kernels/conv_problem.cuh"

namespace lamina::detail::cuda {

struct alignas(64) TensorMap {
  std::array<std::byte, 128> opaque;
};

/// A tensor with its channels last and padded. TMA gives zeros in place of the padding.
struct MappedTensor {
  std::byte* data;
  DType dtype;
  int channels;
};

/// A [rows][taps][channels] tensor, copied `box_rows` rows at a time.
TensorMap row_map(const MappedTensor& tensor, std::int64_t rows, int taps, int box_rows);
/// Whether TMA's fields can hold this problem.
bool fits_im2col_map(const ConvProblem& problem);
/// The source of `problem` as a column matrix, copied `box_rows` rows at a time.
TensorMap im2col_map(const MappedTensor& source, std::int64_t samples, const ConvProblem& problem,
                     int box_rows);

}  // namespace lamina::detail::cuda
