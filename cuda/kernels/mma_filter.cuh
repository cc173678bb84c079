#pragma once

// The weight gradient on mma.sync. Slot 0 is the input and slot 1 the output's gradient.

#include "cuda/kernels/direct_feeds.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/staged_feeds.cuh"

namespace lamina {

/// A warp's tile is 16 `M` filters by 64 columns of the column matrix. A block has `ColumnWarps` such
/// tiles, and `DepthWarps` warps share the rows of each; their sums are added in a fixed order. The grid
/// is (columns, filters, splits of the rows). `Feed` gets the operands to the tensor cores.
template <detail::Im2colLayout Geometry, int M, int ColumnWarps, int DepthWarps, class Feed, class Body>
struct MmaFilter {
  LAMINA_SHARED static void run(void* const* slots) {
    constexpr detail::Sweep sweep(Geometry, false);
    const int lane = threadIdx.x % 32, column_warp = threadIdx.x / 32 % ColumnWarps,
              depth_warp = threadIdx.x / 32 / ColumnWarps;
    const int top = blockIdx.y * 16 * M, left = blockIdx.x * 64 * ColumnWarps;

    // After the product, each thread takes four neighbouring columns at a time.
    constexpr int across = 16 * ColumnWarps, down = 2 * DepthWarps, turns = (16 * M + down - 1) / down,
                  group = turns < 4 ? turns : 4;
    const int column = left + threadIdx.x % across * 4, tap = column / sweep.source_channels,
              channel = column % sweep.source_channels;
    const auto place = [&](int turn) { return int(turn * down + threadIdx.x / across); };
    const auto row = [&](int turn) {
      const int filter = top + Feed::filter_of(place(turn) / 8, place(turn) % 8);
      const bool exists = place(turn) < 16 * M && filter < sweep.target_channels && tap < sweep.taps;
      return exists ? int(blockIdx.z * sweep.target_channels + filter) * sweep.taps + tap : -1;
    };
    Epilogue<Body, 4> writer;
    typename Epilogue<Body, 4>::Fetched fetched[group];
    const auto fetch = [&](int first) {
      UNROLL
      for (int i = 0; i < group; ++i) fetched[i] = writer.fetch(slots, row(first + i), channel);
    };
    constexpr bool fetch_early = M * group <= 2;
    await_inputs();
    if (fetch_early) fetch(0);

    float sums[M][8][4] = {};
    Feed::accumulate(sums, slots, column_warp, depth_warp);

    constexpr int pitch = across + 1;  // spreads the banks
    float4* board = reinterpret_cast<float4*>(shared);
    UNROLL
    for (int r = 0; r < 2 * M; ++r) {
      float* line = reinterpret_cast<float*>(board + ((depth_warp * 2 * M + r) * 8 + lane / 4) * pitch +
                                             column_warp * 16);
      UNROLL
      for (int pair = 0; pair < 8; ++pair)
        *reinterpret_cast<float2*>(line + Feed::column_of(pair)) = Feed::pair_of(sums, r, pair);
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
              board[(other * 16 * M + place(first + i) % (16 * M)) * pitch + threadIdx.x % across];
          total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
        }
        writer.apply(slots, row(first + i), channel, fetched[i], total);
      }
    }
  }
};

}  // namespace lamina
