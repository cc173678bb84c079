#pragma once

// The weight gradient on Hopper, as partial sums [split][filter][tap][channel] in slot 0.

#include "cuda/kernels/hopper.cuh"

namespace lamina {

/// Each of `Groups` warpgroups has 64 filters by `Boxes` boxes of the column matrix, and one more warp
/// copies. The grid is (boxes, filters, `Splits`); a split takes every `Splits`-th 64 rows. So many `Blocks`
/// of neighbouring filters share the copying of the boxes.
template <detail::Im2colLayout Geometry, int Groups, int Boxes, int Splits, int Stages, int Blocks,
          class Wgmma>
struct WgmmaWgrad {
  LAMINA_INLINE static void run(void* const* slots, const TensorMap& input, const TensorMap& upstream) {
    constexpr detail::Im2colLayout layout = Geometry;
    constexpr detail::ConvProblem problem(layout, false);
    constexpr int per_tap = (problem.band(64 * Groups) + 63) / 64, all_boxes = problem.taps * per_tap;
    const Pipeline<Stages, (Groups + Boxes) * box_bytes, 4 * Groups, Blocks> pipe;
    const int group = warpgroup(), top = blockIdx.y * 64 * Groups;
    const int steps = ((problem.rows + 63) / 64 - blockIdx.z + Splits - 1) / Splits;
    grid_dependency_wait();

    if (group == Groups) {
      if (threadIdx.x % 32 != 0) return;
      for (int turn = 0; turn < steps; ++turn) {
        const int row = (turn * Splits + blockIdx.z) * 64;
        pipe.begin_filling(turn);
        UNROLL
        for (int i = 0; i < Groups; ++i) pipe.copy_rows(turn, i * box_bytes, upstream, row, 0, top + 64 * i);
        UNROLL
        for (int i = 0; i < Boxes; ++i) {
          if (i % Blocks != blockIdx.y % Blocks) continue;
          const int box = min(int(blockIdx.x * Boxes + i), all_boxes - 1);
          pipe.copy_im2col(turn, (Groups + i) * box_bytes, input, problem, {}, row,
                           problem.tap(box / per_tap), problem.band_start(top) + box % per_tap * 64);
        }
      }
      return pipe.drain(steps);
    }

    float sums[1][32 * Boxes];
    unsigned turn = 0;
    consume(pipe, turn, steps, sums, [&](auto& to, unsigned stage, int slice, bool) {
      Wgmma::add(to[0], operand<true>(stage + group * box_bytes, slice),
                 operand<true>(stage + Groups * box_bytes, slice));
    });
    constexpr int lanes = layout.channels % 2 == 0 ? 2 : 1;
    UNROLL
    for (int i = 0; i < 32 * Boxes; i += lanes) {
      const int filter = top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
      const int box = blockIdx.x * Boxes + i / 32, channel = problem.band_start(top) + box % per_tap * 64 +
                                                             i / 4 % 8 * 8 + threadIdx.x % 4 * 2 + i % 2;
      Pack<float, lanes> pack;
      UNROLL
      for (int l = 0; l < lanes; ++l) pack.set(l, sums[0][i + l]);
      const i64 row = i64(blockIdx.z * layout.filters + filter) * problem.taps + box / per_tap;
      store(slots[0], row * layout.channels + channel, pack,
            filter < layout.filters && box < all_boxes && channel < layout.channels);
    }
  }
};

}  // namespace lamina
