#pragma once

// Mainloops that load fragments straight from global memory, through the first-level cache. The order of a
// sum's terms and the numbering of rows and columns are free, so they are chosen to make each thread's
// share contiguous. Nothing is staged and no warp waits for another, which gives the shortest latency.

#include "cuda/kernels/mma.cuh"

namespace lamina {

/// `Count` neighbouring halves, two to a register.
template <int Count>
using Halves = Pack<Half, Count>;

/// Element `lane` of both rows in one register, for sums that run across rows.
template <int Count>
LAMINA_INLINE unsigned interleave(const Halves<Count>& first, const Halves<Count>& second, int lane) {
  return __byte_perm(first.pairs[lane / 2], second.pairs[lane / 2], lane % 2 ? 0x7632 : 0x5410);
}

/// The same for register `k` of four rows, which holds two halves or one float.
template <int Count>
LAMINA_INLINE unsigned terms(const Halves<Count> (&rows)[4], int k, int lane) {
  return interleave(rows[2 * k], rows[2 * k + 1], lane);
}
template <int Count>
LAMINA_INLINE unsigned terms(const Pack<float, Count> (&rows)[4], int k, int lane) {
  return __float_as_uint(rows[k].get(lane));
}

/// For `MmaConv`.
template <detail::Im2colLayout Geometry, bool Backward, int M, int N, int RowWarps, int DepthWarps,
          int Splits>
struct DirectConvMainloop {
  using Point = detail::Point;
  using Sums = float[M][N][4];
  static constexpr int bytes = 0, band = detail::ConvProblem(Geometry, Backward).band(8 * N);
  static constexpr bool transposes = transposes_filter(Backward);

  /// One step takes 32 terms: a thread has 8 channels of one tap.
  struct Fragments {
    Halves<8> a[2 * M];
    Halves<transposes ? N : 8> b[transposes ? 8 : N];
  };

  LAMINA_INLINE static Fragments load_step(void* const* slots, const Point& phase,
                                           const Point (&corners)[2 * M], int step) {
    constexpr detail::Im2colLayout layout = Geometry;
    constexpr detail::ConvProblem problem(layout, Backward);
    constexpr int per_tap = band / 8, filters = transposes ? layout.filters : problem.target_channels,
                  pitch = transposes ? detail::padded_channels(layout.channels) : problem.source_channels;
    const unsigned vector = step * 4 + threadIdx.x % 4, group = threadIdx.x % 32 / 4;
    const int channel = problem.band_start(blockIdx.y * 8 * N) + vector % per_tap * 8;
    const Point tap = problem.tap(vector / per_tap), reach = problem.reach(tap);
    const int filter_tap = problem.filter_tap(phase, tap);
    const bool exists = vector < problem.taps * per_tap && (problem.phases == 1 || filter_tap >= 0) &&
                        (layout.groups == 1 || channel < problem.source_channels);

    Fragments in;
    UNROLL
    for (int r = 0; r < 2 * M; ++r) {
      const int at = problem.source_offset(corners[r]) + (problem.source_offset(reach) + channel);
      in.a[r] = load<Half, 8>(slots[0], at, exists && problem.holds(corners[r] + reach));
    }
    const int column = blockIdx.y * 8 * N + (N == 8 ? group % 2 * 4 + group / 2 : group) * N;
    UNROLL
    for (int i = 0; i < (transposes ? 8 : N); ++i) {
      const int filter = (transposes ? channel : column) + i, inner = transposes ? column : channel;
      const bool inside = (filters % (transposes ? 8 : 8 * N) == 0 || filter < filters) &&
                          (!transposes || pitch % (8 * N) == 0 || inner < pitch);
      in.b[i] = load<Half, transposes ? N : 8>(
          slots[1], (filter * layout.taps() + filter_tap) * pitch + inner, exists && inside);
    }
    return in;
  }

  LAMINA_INLINE static void multiply(Sums& sums, const Fragments& in) {
    UNROLL
    for (int p = 0; p < 4; p += 2) {
      UNROLL
      for (int n = 0; n < N; ++n) {
        const auto pair = [&](int i) {
          if constexpr (transposes)
            return interleave(in.b[2 * i], in.b[2 * i + 1], n);
          else
            return in.b[n].pairs[i];
        };
        UNROLL
        for (int m = 0; m < M; ++m) {
          const Halves<8>&upper = in.a[2 * m], &lower = in.a[2 * m + 1];
          mma(sums[m][n], upper.pairs[p], lower.pairs[p], upper.pairs[p + 1], lower.pairs[p + 1], pair(p),
              pair(p + 1));
        }
      }
    }
  }

  LAMINA_INLINE static void begin(void* const*) {}

  LAMINA_INLINE static void accumulate(Sums& sums, void* const* slots, int tile, int, int k_part) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    const Point phase = problem.phase(tile % problem.phases);
    const int top =
        (tile / problem.phases * RowWarps + threadIdx.x / 32 / DepthWarps) * 16 * M + threadIdx.x % 32 / 4;
    constexpr int k_parts = DepthWarps * Splits,
                  steps = ((problem.taps * band + 31) / 32 + k_parts - 1) / k_parts;
    // Loads of several steps are in flight at once, as far as registers allow.
    constexpr int most = 2 * M + N > 8   ? 2
                         : 2 * M + N > 4 ? 3
                                         : 5,
                  rounds = (steps + most - 1) / most, batch = (steps + rounds - 1) / rounds;
    Point corners[2 * M];
    UNROLL
    for (int r = 0; r < 2 * M; ++r) corners[r] = problem.corner(phase, min(top + 8 * r, problem.rows - 1));
#pragma unroll(rounds <= 5 ? rounds : 1)
    for (int first = 0; first < steps; first += batch) {
      Fragments in[batch];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        if (first + i < steps) in[i] = load_step(slots, phase, corners, k_part * steps + first + i);
      }
      UNROLL
      for (int i = 0; i < batch; ++i) {
        if (first + i < steps) multiply(sums, in[i]);
      }
    }
  }

  /// Column `i` of a thread's row `r`.
  LAMINA_INLINE static float element(const Sums& sums, int r, int i) {
    return sums[r / 2][i % N][r % 2 * 2 + i / N];
  }
};

/// For `MmaWgrad`.
template <detail::Im2colLayout Geometry, int M, int ColumnWarps, int DepthWarps, int Splits>
struct DirectWgradMainloop {
  using Point = detail::Point;
  using Sums = float[M][8][4];

  /// One step takes 16 rows: a thread has four, with 2 `M` filters and 8 columns of each.
  struct Fragments {
    Pack<Term, 2 * M> a[4];
    Pack<Term, 8> b[4];
  };
  static constexpr int band = detail::ConvProblem(Geometry, false).band(16 * M);

  LAMINA_INLINE static Fragments load_step(void* const* slots, int step, int filter, unsigned vector) {
    constexpr detail::ConvProblem problem(Geometry, false);
    constexpr int per_tap = band / 8, pitch = detail::padded_channels(problem.target_channels);
    // Neighbouring rows mostly lie on one line of the image, which saves taking each apart.
    constexpr int line = problem.width.positions(), together = line % 4 == 0 ? 4 : line % 2 == 0 ? 2 : 1;
    const Point reach = problem.reach(problem.tap(vector / per_tap));
    const int channel = problem.band_start(blockIdx.y * 16 * M) + vector % per_tap * 8;
    const bool exists =
        vector < problem.taps * per_tap && (Geometry.groups == 1 || channel < problem.source_channels);
    Fragments in;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int first = step * 16 + threadIdx.x % 4 * 4 + i / together * together;
      const Point at =
          problem.corner({}, first) + reach + Point{0, 0, 0, i % together * problem.width.step()};
      in.a[i] = load<Term, 2 * M>(slots[1], (first + i % together) * pitch + filter,
                                  first < problem.rows && filter < pitch);
      in.b[i] = load<Term, 8>(slots[0], problem.source_offset(at) + channel,
                              first < problem.rows && exists && problem.holds(at));
    }
    return in;
  }

  LAMINA_INLINE static void multiply(Sums& sums, const Fragments& in) {
    UNROLL
    for (int i = 0; i < 8 * M * halves_per_term; ++i) {
      const int m = i % M, n = i / M % 8, k = i / M / 8 * 2;
      mma(sums[m][n], terms(in.a, k, 2 * m), terms(in.a, k, 2 * m + 1), terms(in.a, k + 1, 2 * m),
          terms(in.a, k + 1, 2 * m + 1), terms(in.b, k, n), terms(in.b, k + 1, n));
    }
  }

  /// Of a thread's sums: the filter of its row `r`, and the column of its `pair`-th two.
  LAMINA_INLINE static int filter_of(int r, int group) { return group * 2 * M + r; }
  LAMINA_INLINE static int column_of(int pair) { return threadIdx.x % 4 * 16 + 2 * pair; }
  LAMINA_INLINE static float2 pair_of(const Sums& sums, int r, int pair) {
    return {sums[r / 2][pair % 4 * 2][r % 2 * 2 + pair / 4],
            sums[r / 2][pair % 4 * 2 + 1][r % 2 * 2 + pair / 4]};
  }

  LAMINA_INLINE static void accumulate(Sums& sums, void* const* slots, int column_warp, int depth_warp) {
    constexpr detail::ConvProblem problem(Geometry, false);
    constexpr int k_parts = DepthWarps * Splits, steps = ((problem.rows + 15) / 16 + k_parts - 1) / k_parts;
    constexpr int most = (M > 2 ? 2 : 4) / halves_per_term, rounds = (steps + most - 1) / most,
                  batch = (steps + rounds - 1) / rounds;
    const int group = threadIdx.x % 32 / 4;
#pragma unroll 1
    for (int first = 0; first < steps; first += batch) {
      Fragments in[batch];
      UNROLL
      for (int i = 0; i < batch; ++i) {
        const int step =
            first + i < steps ? (blockIdx.z * steps + first + i) * DepthWarps + depth_warp : k_parts * steps;
        in[i] = load_step(slots, step, (blockIdx.y * 8 + group) * 2 * M,
                          (blockIdx.x * ColumnWarps + column_warp) * 8 + group);
      }
      UNROLL
      for (int i = 0; i < batch; ++i) multiply(sums, in[i]);
    }
  }
};

}  // namespace lamina
