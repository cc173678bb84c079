#include "cuda/runtime/tensor_map.hpp"

#include <cuda.h>

#include <algorithm>
#include <bit>

#include "cuda/runtime/gpu.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

cuuint32_t box_channels(const MappedTensor& tensor) { return 128 / size_of(tensor.dtype); }
cuuint64_t pitch_bytes(const MappedTensor& tensor) {
  return padded_channels(tensor.channels) * size_of(tensor.dtype);
}

/// Calls the driver's encoder `name` with the settings that all of our maps share.
template <class Encoder, class... Geometry>
TensorMap encode(const char* name, DType dtype, const Geometry&... geometry) {
  void* encoder = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &encoder, 12000, cudaEnableDefault, nullptr), name);
  CUtensorMap map{};
  const CUresult status = reinterpret_cast<Encoder*>(encoder)(
      &map, is_half(dtype) ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, geometry...,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("{} failed with error {}", name, static_cast<int>(status));
  return std::bit_cast<TensorMap>(map);
}

/// How far the last position's first read lies past the source's last pixel.
int upper_corner(const ProblemAxis& axis) {
  return (axis.positions() - 1) * axis.step() + axis.lowest() + 1 - axis.sources();
}

}  // namespace

TensorMap row_map(const MappedTensor& tensor, std::int64_t rows, int taps, int box_rows) {
  const std::array sizes{cuuint64_t(tensor.channels), cuuint64_t(taps), cuuint64_t(rows)};
  const std::array strides{pitch_bytes(tensor), pitch_bytes(tensor) * sizes[1]};
  const std::array<cuuint32_t, 3> box{box_channels(tensor), 1, cuuint32_t(box_rows)};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  return encode<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", tensor.dtype, 3, tensor.data,
                                                  sizes.data(), strides.data(), box.data(), steps.data());
}

bool fits_im2col_map(const ConvProblem& problem) {
  const auto fits = [](const ProblemAxis& axis) {
    return axis.step() <= 8 && std::max({std::abs(axis.lowest()), std::abs(upper_corner(axis)),
                                         axis.highest() - axis.lowest()}) < 128;
  };
  return problem.depth.axis == ConvAxis{} && fits(problem.height) && fits(problem.width);
}

TensorMap im2col_map(const MappedTensor& source, std::int64_t samples, const ConvProblem& problem,
                     int box_rows) {
  const std::array sizes{cuuint64_t(source.channels), cuuint64_t(problem.width.sources()),
                         cuuint64_t(problem.height.sources()), cuuint64_t(samples)};
  const cuuint64_t pixel = pitch_bytes(source);
  const std::array strides{pixel, pixel * sizes[1], pixel * sizes[1] * sizes[2]};
  const std::array lower{problem.width.lowest(), problem.height.lowest()};
  const std::array upper{upper_corner(problem.width), upper_corner(problem.height)};
  const std::array<cuuint32_t, 4> steps{1, cuuint32_t(problem.width.step()),
                                        cuuint32_t(problem.height.step()), 1};
  return encode<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col", source.dtype, 4, source.data,
                                                   sizes.data(), strides.data(), lower.data(), upper.data(),
                                                   box_channels(source), box_rows, steps.data());
}

}  // namespace lamina::detail::cuda
