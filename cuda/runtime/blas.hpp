#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <lamina/core/dtype.hpp>

#include "cuda/hardware.hpp"

struct CUstream_st;

namespace lamina::detail::cuda {

/// cuBLAS repeats its results only if concurrent calls have workspaces of their own. From Hopper on it asks
/// for 32 MiB, which small products have no use for.
inline std::int64_t blas_workspace_bytes(double flops, const Hardware& hardware) {
  return hardware.architecture >= 90 && flops >= 1e9 ? 32 << 20 : 4 << 20;
}

/// A row-major matrix, or a batch of them `batch_stride` elements apart.
struct Matrix {
  std::byte* data;
  DType dtype;
  std::int64_t pitch;
  std::int64_t batch_stride;
  bool transposed = false;

  Matrix from_row(std::int64_t row) const {
    return {data + row * pitch * size_of(dtype), dtype, pitch, batch_stride, transposed};
  }
  Matrix transpose() const { return {data, dtype, pitch, batch_stride, !transposed}; }
};

/// `c` [rows, columns] = `a` [rows, depth] times `b` [depth, columns], `batch` times.
struct Gemm {
  Matrix a, b, c;
  std::int64_t rows, columns, depth, batch;
  bool accumulate = false;
};

/// Loads cuBLAS and makes its handle for the current GPU, which can't be done while a graph is captured.
void prepare_blas();
std::string describe_blas();
void gemm(const Gemm& gemm, Precision precision, std::span<std::byte> workspace, CUstream_st* stream);

}  // namespace lamina::detail::cuda
