#pragma once

// Mainloops that copy a tile of the source with its halo to shared memory once, and read every tap from
// there. While one of `Buffers` tiles is multiplied, the next arrives in the other.

#include "cuda/kernels/halo.cuh"
#include "cuda/kernels/mma.cuh"

namespace lamina {

template <detail::Im2colLayout Geometry, bool Backward, int Pixels, int Threads>
LAMINA_INLINE void stage_source(unsigned to, const void* source, int top) {
  constexpr detail::Halo halo{{Geometry, Backward}};
  const int first = halo.first(top);
  each_vector<Pixels, halo.vectors(), Threads>([&](int pixel, int vector) {
    const detail::Point at = halo.source(first + pixel);
    copy_async<16>(to + pixel * halo.pitch() + vector * 16, source,
                   halo.problem.source_offset(at) + vector * 8,
                   at.sample < Geometry.batch && halo.problem.holds(at));
  });
}

/// For `MmaConv`. The block's columns of the filter stay in shared memory throughout. With several
/// phases, a pixel must have an even number of vectors.
template <detail::Im2colLayout Geometry, bool Backward, int M, int N, int RowWarps, int DepthWarps,
          int Pixels, int Buffers>
struct StagedConvMainloop {
  static constexpr detail::Im2colLayout layout = Geometry;
  static constexpr int threads = 32 * RowWarps * DepthWarps, tile_rows = 16 * M * RowWarps;
  static constexpr int per_tap = detail::Halo{{layout, Backward}}.vectors(),
                       tile_bytes = Pixels * detail::Halo{{layout, Backward}}.pitch();
  static constexpr bool transposes = transposes_filter(Backward);
  /// The filter's 8-term vectors, with one of zeros if their count is odd.
  static constexpr int terms = (layout.taps() * per_tap + 1) / 2 * 2;
  static constexpr int filter_pitch = 16 * (transposes ? N + 1 : terms + 1),
                       filter_bytes = filter_pitch * 8 * (transposes ? terms : N);
  static constexpr int bytes = filter_bytes + Buffers * tile_bytes;

  const unsigned base = __cvta_generic_to_shared(shared);
  int buffer = 0;

  /// Where the block's `column` goes, so that a thread's pairs of columns end up as neighbours.
  LAMINA_INLINE static int position_of(int column) {
    constexpr int width = N < 4 ? 2 * N : 8;
    return column / 32 * 32 + column % width / 2 * 8 + column % 32 / width * 2 + column % 2;
  }
  LAMINA_INLINE static float element(const float (&sums)[M][N][4], int r, int i) {
    return sums[r / 2][i / 2][r % 2 * 2 + i % 2];
  }

  LAMINA_INLINE void stage(void* const* slots, int tile, int into) const {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    stage_source<Geometry, Backward, Pixels, threads>(base + filter_bytes + into * tile_bytes, slots[0],
                                                      tile / problem.phases * tile_rows);
  }

  LAMINA_INLINE void begin(void* const* slots) const {
    constexpr int taps = detail::Im2colLayout(Geometry).taps(),
                  pitch = detail::padded_channels(Geometry.channels);
    const int left = blockIdx.y * 8 * N;
    stage(slots, blockIdx.x, 0);
    if constexpr (transposes) {
      each_vector<8 * terms, N, threads>([&](int term, int vector) {
        const int filter = term % (8 * per_tap), tap = term / (8 * per_tap), column = left + 8 * vector;
        UNROLL
        for (int pair = 0; pair < 8; pair += 2) {
          copy_async<4>(base + term * filter_pitch + 2 * position_of(8 * vector + pair), slots[1],
                        (filter * taps + tap) * pitch + column + pair,
                        filter < Geometry.filters && tap < taps && column < pitch);
        }
      });
    } else {
      each_vector<8 * N, terms, threads>([&](int column, int vector) {
        copy_async<16>(
            base + position_of(column) * filter_pitch + 16 * vector, slots[1],
            ((left + column) * taps * per_tap + vector) * 8,
            left + column < (Backward ? Geometry.channels : Geometry.filters) && vector < taps * per_tap);
      });
    }
  }

  LAMINA_INLINE void accumulate(float (&sums)[M][N][4], void* const* slots, int tile, int next_tile,
                                int k_part) {
    constexpr detail::Halo halo{{Geometry, Backward}};
    constexpr int vectors = halo.problem.taps * per_tap,
                  steps = ((vectors + 1) / 2 + DepthWarps - 1) / DepthWarps;
    const detail::Point phase = halo.problem.phase(tile % halo.problem.phases);
    const int lane = threadIdx.x % 32, top = tile / halo.problem.phases * tile_rows;
    unsigned rows[M];
    UNROLL
    for (int m = 0; m < M; ++m) {
      const int row = top + (threadIdx.x / 32 / DepthWarps * M + m) * 16 + lane % 16;
      rows[m] =
          base + filter_bytes + buffer * tile_bytes + (halo.first(row) - halo.first(top)) * halo.pitch();
    }
    const unsigned filter =
        base + (transposes ? lane % 16 * filter_pitch + lane / 16 * 16
                           : (lane / 16 * 8 + lane % 8) * filter_pitch + lane / 8 % 2 * 16);
    const auto offset = [&](int vector) {
      return halo.distance(phase, halo.problem.tap(vector / per_tap)) * halo.pitch() + vector % per_tap * 16;
    };
    await_copies();
    if (Buffers > 1 && next_tile >= 0) stage(slots, next_tile, buffer ^= 1);

#pragma unroll(steps <= 40 ? steps : 4)
    for (int step = 0; step < steps; ++step) {
      const int vector = 2 * (step * DepthWarps + k_part),
                tap = halo.problem.filter_tap(phase, halo.problem.tap(vector / per_tap));
      if (vector >= vectors || tap < 0) continue;
      const int source = per_tap % 2 == 0 ? offset(vector) + lane / 16 * 16
                         : lane < 16      ? offset(vector)
                                          : offset(min(vector + 1, vectors - 1));
      const int term = tap * per_tap + vector % per_tap;
      uint4 a[M];
      UNROLL
      for (int m = 0; m < M; ++m) a[m] = load_matrices<false>(rows[m] + source);
      UNROLL
      for (int n = 0; n < N; n += 2) {
        const uint4 b = load_matrices<transposes>(
            filter + (transposes ? term * 8 * filter_pitch + n * 16 : n * 8 * filter_pitch + term * 16));
        UNROLL
        for (int m = 0; m < M; ++m) {
          mma(sums[m][n], a[m].x, a[m].y, a[m].z, a[m].w, b.x, b.y);
          mma(sums[m][n + 1], a[m].x, a[m].y, a[m].z, a[m].w, b.z, b.w);
        }
      }
    }
  }
};

/// For `MmaWgrad`. A split takes every `Splits`-th tile of `Rows` rows.
template <detail::Im2colLayout Geometry, int M, int ColumnWarps, int DepthWarps, int Splits, int Rows,
          int Pixels, int Buffers>
struct StagedWgradMainloop {
  static constexpr int threads = 32 * ColumnWarps * DepthWarps, upstream_pitch = (2 * M + 1) * 16;
  static constexpr int source_bytes = Pixels * detail::Halo{{Geometry, false}}.pitch(),
                       tile_bytes = source_bytes + Rows * upstream_pitch;

  /// Of a thread's sums: the filter of its row `r`, and the column of its `pair`-th two.
  LAMINA_INLINE static int filter_of(int r, int group) { return 8 * r + group; }
  LAMINA_INLINE static int column_of(int pair) { return 8 * pair + threadIdx.x % 4 * 2; }
  LAMINA_INLINE static float2 pair_of(const float (&sums)[M][8][4], int r, int pair) {
    return {sums[r / 2][pair][r % 2 * 2], sums[r / 2][pair][r % 2 * 2 + 1]};
  }

  LAMINA_INLINE static void accumulate(float (&sums)[M][8][4], void* const* slots, int column_warp,
                                       int depth_warp) {
    constexpr detail::Halo halo{{Geometry, false}};
    constexpr int pitch = detail::padded_channels(Geometry.filters), per_tap = halo.vectors();
    const unsigned base = __cvta_generic_to_shared(shared);
    const auto stage = [&](int top, unsigned to) {
      stage_source<Geometry, false, Pixels, threads>(to, slots[0], top);
      each_vector<Rows, 2 * M, threads>([&](int row, int vector) {
        const int filter = blockIdx.y * 16 * M + 8 * vector;
        copy_async<16>(to + source_bytes + row * upstream_pitch + 16 * vector, slots[1],
                       (top + row) * pitch + filter, top + row < halo.problem.rows && filter < pitch);
      });
    };
    stage(blockIdx.z * Rows, base);

    const int lane = threadIdx.x % 32;
    int columns[4];
    UNROLL
    for (int n = 0; n < 4; ++n) {
      const int vector = min(int(blockIdx.x * ColumnWarps + column_warp) * 8 + 2 * n + lane / 16,
                             halo.problem.taps * per_tap - 1);
      columns[n] =
          halo.distance({}, halo.problem.tap(vector / per_tap)) * halo.pitch() + vector % per_tap * 16;
    }
    for (int top = blockIdx.z * Rows, buffer = 0; top < halo.problem.rows;
         top += Splits * Rows, buffer ^= 1) {
      await_copies();
      if (Buffers > 1 && top + Splits * Rows < halo.problem.rows)
        stage(top + Splits * Rows, base + (buffer ^ 1) * tile_bytes);
      const unsigned tile = base + buffer * tile_bytes;
#pragma unroll 2
      for (int row = 16 * depth_warp; row < Rows; row += 16 * DepthWarps) {
        const unsigned pixel = tile + (halo.first(top + row + lane % 16) - halo.first(top)) * halo.pitch();
        uint4 a[M];
        UNROLL
        for (int m = 0; m < M; ++m) {
          a[m] = load_matrices<true>(tile + source_bytes + (row + lane / 16 * 8 + lane % 8) * upstream_pitch +
                                     (2 * m + lane / 8 % 2) * 16);
        }
        UNROLL
        for (int n = 0; n < 4; ++n) {
          const uint4 b = load_matrices<true>(pixel + columns[n]);
          UNROLL
          for (int m = 0; m < M; ++m) {
            mma(sums[m][2 * n], a[m].x, a[m].y, a[m].z, a[m].w, b.x, b.y);
            mma(sums[m][2 * n + 1], a[m].x, a[m].y, a[m].z, a[m].w, b.z, b.w);
          }
        }
      }
    }
    __syncthreads();  // the sums go where the tiles were
  }
};

}  // namespace lamina
