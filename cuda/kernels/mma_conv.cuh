#pragma once

// The forward pass and the data gradient on mma.sync. Slot 0 is the source and slot 1 the filter.

#include "cuda/kernels/direct_mainloops.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/staged_mainloops.cuh"

namespace lamina {

/// A warp's tile is 16 `M` rows by 8 `N` columns. A block has `RowWarps` such tiles, and `DepthWarps`
/// warps share the sum of each. The grid is (blocks of rows, columns, `Splits` of the sum). `Mainloop` gets
/// the operands to the tensor cores.
template <detail::Im2colLayout Geometry, bool Backward, int M, int N, int RowWarps, int DepthWarps,
          int Splits, class Mainloop, class Body, class Finish>
struct MmaConv {
  using Point = detail::Point;
  using Sums = float[M][N][4];
  /// A thread ends up with 2 `N` columns of each of its rows, in stretches of `width`.
  static constexpr int width = N < 4 ? 2 * N : 8, stretches = 2 * N / width;
  using Writer = Epilogue<Body, width>;

  LAMINA_INLINE static void run(void* const* slots) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    constexpr int block_rows = 16 * M * RowWarps,
                  tiles = (problem.rows + block_rows - 1) / block_rows * problem.phases;
    // Warps that share a sum share its rows afterwards.
    constexpr int own_rows = (2 * M + DepthWarps - 1) / DepthWarps;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, depth_warp = warp % DepthWarps;
    const int left = blockIdx.y * 8 * N, offset = lane % 4 * width;
    float* scratch = reinterpret_cast<float*>(shared + Mainloop::bytes);
    Writer writers[stretches];
    Mainloop mainloop;
    grid_dependency_wait();
    mainloop.begin(slots);

    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Point phase = problem.phase(tile % problem.phases);
      const int top = tile / problem.phases * block_rows + warp / DepthWarps * 16 * M + lane / 4;
      int rows[own_rows];
      typename Writer::Fetched fetched[own_rows][stretches];
      const auto fetch = [&] {
        UNROLL
        for (int i = 0; i < own_rows; ++i) {
          const int r = i * DepthWarps + depth_warp,
                    pixel = r < 2 * M ? problem.target_pixel(phase, top + 8 * r) : -1;
          rows[i] = pixel < 0 || Splits == 1 ? pixel : pixel + blockIdx.z * problem.target_pixels;
          UNROLL
          for (int s = 0; s < stretches; ++s)
            fetched[i][s] = Writer::fetch(slots, rows[i], left + offset + 32 * s);
        }
      };
      constexpr bool fetch_early = sizeof fetched <= 160;
      if (fetch_early) fetch();
      Sums sums = {};
      mainloop.accumulate(sums, slots, tile, tile + gridDim.x < tiles ? int(tile + gridDim.x) : -1,
                          (Splits == 1 ? 0 : blockIdx.z * DepthWarps) + depth_warp);
      if (!fetch_early) fetch();

      if (DepthWarps > 1) {
        UNROLL
        for (int i = 0; i < 4 * M * N; ++i)
          scratch[(warp * 4 * M * N + i) * 32 + lane] = Mainloop::element(sums, i / (2 * N), i % (2 * N));
        __syncthreads();
      }
      UNROLL
      for (int i = 0; i < own_rows; ++i) {
        float values[2 * N];
        UNROLL
        for (int c = 0; c < 2 * N; ++c) {
          values[c] = DepthWarps > 1 ? 0 : Mainloop::element(sums, i, c);
          UNROLL
          for (int other = 0; other < DepthWarps && DepthWarps > 1; ++other) {
            const int r = (i * DepthWarps + depth_warp) % (2 * M);
            values[c] += scratch[(((warp - depth_warp + other) * 2 * M + r) * 2 * N + c) * 32 + lane];
          }
        }
        UNROLL
        for (int s = 0; s < stretches; ++s)
          writers[s].apply(slots, rows[i], left + offset + 32 * s, fetched[i][s], values + s * width);
      }
      if (DepthWarps > 1) __syncthreads();
    }

    if constexpr (Body::accumulations > 0) {
      constexpr int warps = RowWarps * DepthWarps;
      UNROLL
      for (int s = 0; s < stretches; ++s)
        writers[s].template post<4, warps, 8 * N>(scratch, warp * 8 * N + offset + 32 * s);
      __syncthreads();
      Writer::template finish<Finish, warps, 8 * N>(slots, scratch, blockIdx.x, left, threadIdx.x);
    }
  }
};

}  // namespace lamina
