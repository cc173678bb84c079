#pragma once

// Descriptions of 16-bit tensors for Hopper's TMA, as cuda/kernels/hopper.cuh reads them. It only moves their
// bits.

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/kernels/conv_problem.cuh"

namespace lamina::detail::cuda {

struct alignas(64) TensorMap {
  std::array<std::byte, 128> opaque;
};

/// A [rows][taps][channels] tensor, copied `box_rows` rows at a time.
TensorMap row_map(std::byte* data, std::int64_t rows, int taps, int channels, int box_rows);
/// Whether TMA's fields can hold this problem.
bool fits_im2col_map(const ConvProblem& problem);
/// The source of `problem` as a column matrix, copied `box_rows` rows at a time.
TensorMap im2col_map(std::byte* data, std::int64_t samples, const ConvProblem& problem, int box_rows);

}  // namespace lamina::detail::cuda
