#pragma once

// The weight gradient on mma.sync. Slot 0 is the input and slot 1 the output's gradient.

#include "cuda/kernels/direct_mainloops.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/staged_mainloops.cuh"

namespace lamina {

/// A warp's tile is 16 `M` filters by 64 columns of the column matrix. A block has `ColumnWarps` such
/// tiles, and `DepthWarps` warps share the rows of each; their sums are added in a fixed order. The grid
/// is (columns, filters, splits of the rows). `Mainloop` gets the operands to the tensor cores.
template <detail::Im2colLayout Geometry, int M, int ColumnWarps, int DepthWarps, class Mainloop, class Body>
struct MmaWgrad {
  LAMINA_INLINE static void run(void* const* slots) {
    constexpr detail::ConvProblem problem(Geometry, false);
    const int lane = threadIdx.x % 32, column_warp = threadIdx.x / 32 % ColumnWarps,
              depth_warp = threadIdx.x / 32 / ColumnWarps;
    const int top = blockIdx.y * 16 * M, left = blockIdx.x * 64 * ColumnWarps;

    // After the product, each thread takes four neighbouring columns at a time.
    constexpr int across = 16 * ColumnWarps, down = 2 * DepthWarps, turns = (16 * M + down - 1) / down,
                  group = turns < 4 ? turns : 4;
    constexpr int band = problem.band(16 * M);
    const int column = left + threadIdx.x % across * 4, tap = column / band,
              channel = problem.band_start(top) + column % band;
    const auto place = [&](int turn) { return int(turn * down + threadIdx.x / across); };
    const auto row = [&](int turn) {
      const int filter = top + Mainloop::filter_of(place(turn) / 8, place(turn) % 8);
      const bool exists = place(turn) < 16 * M && filter < problem.target_channels && tap < problem.taps;
      return exists ? int(blockIdx.z * problem.target_channels + filter) * problem.taps + tap : -1;
    };
    Epilogue<Body, 4> writer;
    typename Epilogue<Body, 4>::Fetched fetched[group];
    const auto fetch = [&](int first) {
      UNROLL
      for (int i = 0; i < group; ++i) fetched[i] = writer.fetch(slots, row(first + i), channel);
    };
    constexpr bool fetch_early = M * group <= 2;
    grid_dependency_wait();
    if (fetch_early) fetch(0);

    float sums[M][8][4] = {};
    Mainloop::accumulate(sums, slots, column_warp, depth_warp);

    constexpr int pitch = across + 1;  // avoids bank conflicts
    float4* scratch = reinterpret_cast<float4*>(shared);
    UNROLL
    for (int r = 0; r < 2 * M; ++r) {
      float* line = reinterpret_cast<float*>(scratch + ((depth_warp * 2 * M + r) * 8 + lane / 4) * pitch +
                                             column_warp * 16);
      UNROLL
      for (int pair = 0; pair < 8; ++pair)
        *reinterpret_cast<float2*>(line + Mainloop::column_of(pair)) = Mainloop::pair_of(sums, r, pair);
    }
    __syncthreads();

    for (int first = 0; first < turns; first += group) {
      if (first > 0 || !fetch_early) fetch(first);
      UNROLL
      for (int i = 0; i < group; ++i) {
        float total[4] = {};
        UNROLL
        for (int other = 0; other < DepthWarps; ++other) {
          const float4 part =
              scratch[(other * 16 * M + place(first + i) % (16 * M)) * pitch + threadIdx.x % across];
          total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
        }
        writer.apply(slots, row(first + i), channel, fetched[i], total);
      }
    }
  }
};

}  // namespace lamina
