#pragma once

// Writes and reads back a chunk of the column matrix, laid out [row][group][tap][channel].

#include "cuda/kernels/elements.cuh"
#include "framework/graph/im2col_layout.hpp"

namespace lamina {

/// A thread copies `Lanes` channels of one tap.
template <detail::Im2colLayout Geometry, class T, int Lanes, class Index>
LAMINA_INLINE void im2col(const void* x, void* matrix, Index first_row, Index rows) {
  constexpr detail::Im2colLayout layout = Geometry;
  constexpr int own = layout.group_channels(), taps = layout.taps();
  constexpr Index pitch = Index(taps) * layout.channels;
  const Index at = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * Lanes;
  if (at >= rows * pitch) return;
  const Index column = at % pitch;
  const Index pixel = layout.input_pixel(first_row + at / pitch, int(column / own % taps));
  const Index channel = column / own / taps * own + column % own;
  store(matrix, at, load<T, Lanes>(x, pixel * layout.channels + channel, pixel >= 0));
}

/// A thread gathers what the chunk holds for `Lanes` channels of one input pixel, so nothing races.
/// The chunk is either whole samples or part of one, whose later parts add to the first.
template <detail::Im2colLayout Geometry, class Sum, class T, int Lanes, class Index>
LAMINA_INLINE void col2im(const void* matrix, void* dx, Index first_row, Index rows) {
  constexpr detail::Im2colLayout layout = Geometry;
  constexpr int own = layout.group_channels(), taps = layout.taps();
  constexpr Index outputs = layout.sample_outputs(), sample = layout.sample_inputs() * layout.channels;
  const Index at = first_row / outputs * sample + (Index(blockIdx.x) * blockDim.x + threadIdx.x) * Lanes;
  if (at >= (first_row + rows + outputs - 1) / outputs * sample) return;
  const int channel = at % layout.channels;

  const Pack<T, Lanes> earlier = load<T, Lanes>(dx, at, first_row % outputs != 0);
  Sum sums[Lanes];
  UNROLL
  for (int l = 0; l < Lanes; ++l) sums[l] = earlier.get(l);
#pragma unroll(taps <= 27 ? taps : 4)
  for (int tap = 0; tap < taps; ++tap) {
    const Index row = layout.row_reading(at / layout.channels, tap) - first_row;
    const Index source = ((row * layout.groups + channel / own) * taps + tap) * own + channel % own;
    const Pack<Sum, Lanes> part = load<Sum, Lanes>(matrix, source, row >= 0 && row < rows);
    UNROLL
    for (int l = 0; l < Lanes; ++l) sums[l] += part.get(l);
  }
  Pack<T, Lanes> result;
  UNROLL
  for (int l = 0; l < Lanes; ++l) result.set(l, round_to<T>(sums[l]));
  store(dx, at, result);
}

}  // namespace lamina
