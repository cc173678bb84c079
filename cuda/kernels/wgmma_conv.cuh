#pragma once

// The forward pass and the data gradient on Hopper. One thread copies, two warpgroups multiply, and a
// third runs the product's program on the last tile meanwhile.

#include "cuda/kernels/hopper.cuh"

namespace lamina {

/// A tile is 128 `M` rows by `Columns`. A block keeps its columns (the grid's x), and takes every
/// gridDim.y-th tile of rows.
template <detail::Im2colLayout Geometry, bool Backward, int M, int Columns, int Stages, class Wgmma,
          class Body, class Finish>
struct WgmmaConv {
  using Point = detail::Point;
  static constexpr int tile_rows = 128 * M, source_bytes = 2 * M * box_bytes;
  using Pipe = Pipeline<Stages, source_bytes + Columns * 128, 8>;
  /// Bytes in a row of the finished tile. The padding avoids bank conflicts.
  static constexpr int pitch = 2 * Columns + 16;
  enum Barrier { tile_ready = 1, tile_taken, sums_posted };

  /// Calls `visit(phase, first row, whether it is the block's first, and its last)` for each tile.
  template <class Visit>
  LAMINA_INLINE static void each_tile(Visit visit) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    constexpr int per_phase = (problem.rows + tile_rows - 1) / tile_rows, tiles = per_phase * problem.phases;
#pragma unroll 1
    for (int tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
      visit(problem.phase(tile / per_phase), tile % per_phase * tile_rows, tile == blockIdx.y,
            tile + gridDim.y >= tiles);
    }
  }

  LAMINA_INLINE static void copy(const Pipe& pipe, const TensorMap& source, const TensorMap& filter) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    const int left = blockIdx.x * Columns;
    unsigned turn = 0;
    each_tile([&](const Point& phase, int top, bool, bool) {
#pragma unroll 1
      for (int index = 0; index < problem.taps; ++index) {
        const Point tap = problem.tap(index);
        const int filter_tap = problem.filter_tap(phase, tap);
#pragma unroll 1
        for (int channel = 0; channel < problem.source_channels && filter_tap >= 0; channel += 64, ++turn) {
          pipe.begin_filling(turn);
          pipe.copy_im2col(turn, 0, source, problem, phase, top, tap, channel);
          if (!Backward) pipe.copy_rows(turn, source_bytes, filter, left, filter_tap, channel);
          UNROLL
          for (int box = 0; box < Columns / 64 && Backward; ++box) {
            pipe.copy_rows(turn, source_bytes + box * box_bytes, filter, channel, filter_tap,
                           left + 64 * box);
          }
        }
      }
    });
  }

  LAMINA_INLINE static void multiply(const Pipe& pipe, int group) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    const unsigned out =
        pipe.base + Pipe::bytes + (group * 64 * M + warp * 16 + lane % 16) * pitch + lane / 16 * 16;
    unsigned turn = 0;
    each_tile([&](const Point& phase, int, bool first, bool) {
      const int steps = problem.height.taps_of(phase.h) * problem.width.taps_of(phase.w) *
                        ((problem.source_channels + 63) / 64);
      float sums[M][Columns / 2];
      consume(pipe, turn, steps, sums, [&](unsigned stage, int slice) {
        UNROLL
        for (int m = 0; m < M; ++m) {
          Wgmma::add(sums[m], operand<false>(stage + (group * M + m) * box_bytes, slice),
                     operand<Backward>(stage + source_bytes, slice));
        }
      });
      if (!first) asm volatile("bar.sync %0, 384;" ::"n"(int(tile_taken)) : "memory");
      UNROLL
      for (int m = 0; m < M; ++m) {
        UNROLL
        for (int n = 0; n < Columns / 16; ++n) {
          const float* sum = sums[m] + 8 * n;
          asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                           out + m * 64 * pitch + n * 32),
                       "r"(pair_of<Half>(sum[0], sum[1])), "r"(pair_of<Half>(sum[2], sum[3])),
                       "r"(pair_of<Half>(sum[4], sum[5])), "r"(pair_of<Half>(sum[6], sum[7]))
                       : "memory");
        }
      }
      asm volatile("bar.arrive %0, 384;" ::"n"(int(tile_ready)) : "memory");
    });
  }

  LAMINA_INLINE static void write(void* const* slots) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    using Writer = Epilogue<Body, 8>;
    constexpr int across = Columns / 8, down = 128 / across,
                  batch = Writer::packs > 2      ? 1
                          : Body::row_bytes > 48 ? 2
                          : Body::row_bytes > 32 ? 4
                                                 : 8;
    const int thread = threadIdx.x % 128, offset = thread % across * 8,
              column = blockIdx.x * Columns + offset;
    Writer writer;
    each_tile([&](const Point& phase, int top, bool, bool last) {
#pragma unroll 1
      for (int first = thread / across; first < tile_rows; first += batch * down) {
        typename Writer::Fetched fetched[batch];
        UNROLL
        for (int i = 0; i < batch; ++i)
          fetched[i] = writer.fetch(slots, problem.target_pixel(phase, top + first + i * down), column);
        if (first < down) asm volatile("bar.sync %0, 384;" ::"n"(int(tile_ready)) : "memory");
        UNROLL
        for (int i = 0; i < batch; ++i) {
          const auto pack = bit_cast<Pack<Half, 8>>(*reinterpret_cast<const uint4*>(
              shared + Pipe::bytes + (first + i * down) * pitch + 2 * offset));
          float values[8];
          UNROLL
          for (int l = 0; l < 8; ++l) values[l] = pack.get(l);
          writer.apply(slots, problem.target_pixel(phase, top + first + i * down), column, fetched[i],
                       values);
        }
      }
      if (!last) asm volatile("bar.arrive %0, 384;" ::"n"(int(tile_taken)) : "memory");
    });

    if constexpr (Body::accumulations > 0) {
      float* scratch = reinterpret_cast<float*>(shared);  // the stages have all been read
      writer.template post<across, 4, Columns>(scratch, thread / 32 * Columns + offset);
      asm volatile("bar.sync %0, 128;" ::"n"(int(sums_posted)) : "memory");
      for (int at = thread; at < Columns; at += 128)
        Writer::template finish<Finish, 4, Columns>(slots, scratch, blockIdx.y, blockIdx.x * Columns, at);
    }
  }

  LAMINA_INLINE static void run(void* const* slots, const TensorMap& source, const TensorMap& filter) {
    const Pipe pipe;
    const int group = warpgroup();
    grid_dependency_wait();
    // Each of the 512 threads starts with 128 registers.
    if (group < 2) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
      multiply(pipe, group);
    } else if (group == 2) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
      write(slots);
    } else {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
      if (threadIdx.x % 128 == 0) copy(pipe, source, filter);
    }
  }
};

}  // namespace lamina
