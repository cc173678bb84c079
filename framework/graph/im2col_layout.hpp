#pragma once

// The geometry of a convolution, written once for the CPU and for NVRTC.

#include "framework/graph/functions.hpp"

namespace lamina::detail {

/// One spatial axis: output `o` and tap `t` meet input `o * stride + t * dilation - padding`.
struct ConvAxis {
  int in = 1;
  int out = 1;
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  /// -1 in the padding.
  LAMINA_INLINE constexpr int input_at(int output, int tap) const {
    const int at = output * stride + tap * dilation - padding;
    return at >= 0 && at < in ? at : -1;
  }
  /// -1 where no output reads `input` through `tap`.
  LAMINA_INLINE constexpr int output_at(int input, int tap) const {
    const int at = input + padding - tap * dilation;
    return at >= 0 && at % stride == 0 && at / stride < out ? at / stride : -1;
  }
  constexpr bool operator==(const ConvAxis&) const = default;
};

/// Maps the virtual column matrix to the input, both channels last. A row is an output pixel of one
/// sample; a column is a tap and a channel of one group. Unused axes have size 1, and a matrix product
/// uses none.
struct Im2colLayout {
  long long batch = 1;
  int channels = 1;
  int filters = 1;
  int groups = 1;
  ConvAxis depth = {};
  ConvAxis height = {};
  ConvAxis width = {};

  LAMINA_INLINE constexpr int taps() const { return depth.kernel * height.kernel * width.kernel; }
  LAMINA_INLINE constexpr int group_channels() const { return channels / groups; }
  LAMINA_INLINE constexpr int group_filters() const { return filters / groups; }
  LAMINA_INLINE constexpr long long sample_inputs() const { return 1LL * depth.in * height.in * width.in; }
  LAMINA_INLINE constexpr long long sample_outputs() const {
    return 1LL * depth.out * height.out * width.out;
  }
  LAMINA_INLINE constexpr long long input_pixels() const { return batch * sample_inputs(); }
  LAMINA_INLINE constexpr long long rows() const { return batch * sample_outputs(); }
  LAMINA_INLINE constexpr long long columns() const { return 1LL * taps() * group_channels(); }
  /// Whether the input is its own column matrix.
  LAMINA_INLINE constexpr bool pointwise() const {
    return taps() == 1 && depth.stride * height.stride * width.stride == 1 &&
           depth.padding + height.padding + width.padding == 0;
  }

  /// The input pixel that `row` reads through `tap`, or -1 in the padding.
  template <class Index>
  LAMINA_INLINE constexpr Index input_pixel(Index row, int tap) const {
    const int w = width.input_at(int(row % width.out), tap % width.kernel);
    const int h = height.input_at(int(row / width.out % height.out), tap / width.kernel % height.kernel);
    const Index plane = row / width.out / height.out;
    const int d = depth.input_at(int(plane % depth.out), tap / width.kernel / height.kernel);
    return (w | h | d) < 0 ? -1 : ((plane / depth.out * depth.in + d) * height.in + h) * width.in + w;
  }
  /// The row that reads input `pixel` through `tap`, or -1 if none does.
  template <class Index>
  LAMINA_INLINE constexpr Index row_reading(Index pixel, int tap) const {
    const int w = width.output_at(int(pixel % width.in), tap % width.kernel);
    const int h = height.output_at(int(pixel / width.in % height.in), tap / width.kernel % height.kernel);
    const Index plane = pixel / width.in / height.in;
    const int d = depth.output_at(int(plane % depth.in), tap / width.kernel / height.kernel);
    return (w | h | d) < 0 ? -1 : ((plane / depth.in * depth.out + d) * height.out + h) * width.out + w;
  }
  constexpr bool operator==(const Im2colLayout&) const = default;
};

}  // namespace lamina::detail
