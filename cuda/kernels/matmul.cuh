#pragma once

// A batched matmul whose operands have any strides, with an epilogue. Four warps compute a 64x64 tile. While
// one step of the depth is multiplied from shared memory, the next arrives in registers, in vectors as wide
// as the strides allow. Halves run on mma.sync, and the other types on plain multiply-adds.

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/mma.cuh"

namespace lamina {

/// 64 rows of the left operand, or columns of the right, by `Step` of the depth. It lies in shared memory as
/// it does in global memory. `View` has its `size`, `pitch` and `lanes`, whether it is `depth_major`, and
/// each matrix's `start`.
template <class T, class View, int Depth, int Step>
struct OperandTile {
  static constexpr int lanes = View::lanes, line = View::depth_major ? Step : 64;
  static constexpr int pitch = line + 16 / sizeof(T);  // the padding avoids bank conflicts
  static constexpr int elements = 64 * Step / line * pitch, turns = 64 * Step / lanes / 128;

  T* tile;
  Pack<T, lanes> fetched[turns];

  LAMINA_INLINE void fetch(const void* slot, i64 batch, int first, int depth) {
    UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int at = (turn * 128 + threadIdx.x) * lanes;
      const int outer = at / line + (View::depth_major ? first : depth),
                inner = at % line + (View::depth_major ? depth : first);
      const bool inside = outer < (View::depth_major ? View::size : Depth) &&
                          inner < (View::depth_major ? Depth : View::size);
      fetched[turn] = load<T, lanes>(slot, View::start(batch) + outer * View::pitch + inner, inside);
    }
  }
  LAMINA_INLINE void publish() const {
    UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int at = (turn * 128 + threadIdx.x) * lanes;
      *reinterpret_cast<Pack<T, lanes>*>(tile + at / line * pitch + at % line) = fetched[turn];
    }
  }
  LAMINA_INLINE const T& at(int own, int depth) const {
    return tile[View::depth_major ? own * pitch + depth : depth * pitch + own];
  }

  /// The 8x8 quarters of a 16x16 block, as mma wants them: rows first on the left, depth first on the right.
  template <bool Left>
  LAMINA_INLINE uint4 fragments(int own, int depth) const {
    const int lane = threadIdx.x % 32, fast = lane / 8 % 2 * 8, slow = lane / 16 * 8;
    own += (Left ? fast : slow) + (View::depth_major ? lane % 8 : 0);
    depth += (Left ? slow : fast) + (View::depth_major ? 0 : lane % 8);
    return load_matrices<!View::depth_major>(__cvta_generic_to_shared(&at(own, depth)));
  }
};

/// Slots 0 and 1 are the operands. The grid counts the tiles of all matrices.
template <class T, class Sum, class Left, class Right, int Depth, int Step, class Body>
LAMINA_INLINE void batched_matmul(void* const* slots) {
  constexpr int row_tiles = (Left::size + 63) / 64, column_tiles = (Right::size + 63) / 64;
  constexpr bool on_tensor_cores = sizeof(T) == 2;
  const int batch = blockIdx.x / column_tiles / row_tiles, top = blockIdx.x / column_tiles % row_tiles * 64,
            first_column = blockIdx.x % column_tiles * 64;
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * 32,
            warp_column = threadIdx.x / 32 % 2 * 32;
  OperandTile<T, Left, Depth, Step> left{reinterpret_cast<T*>(shared)};
  OperandTile<T, Right, Depth, Step> right{left.tile + left.elements};
  // Where a thread's sum `i` lies in the tile: as mma leaves it, or so that vector loads bring 4 rows of 8.
  const auto row_of = [&](int i) {
    if (on_tensor_cores) return warp_row + i / 16 * 16 + i / 2 % 2 * 8 + lane / 4;
    return int(Left::depth_major ? threadIdx.x / 8 + i / 8 * 16 : threadIdx.x / 8 * 4 + i / 8);
  };
  const auto column_of = [&](int i) {
    if (on_tensor_cores) return warp_column + i / 4 % 4 * 8 + lane % 4 * 2 + i % 2;
    return Right::depth_major ? lane % 8 + i % 8 * 8 : lane % 8 * 4 + i / 4 % 2 * 32 + i % 4;
  };

  Sum sums[8][4] = {};
  const auto fetch = [&](int depth) {
    left.fetch(slots[0], batch, top, depth), right.fetch(slots[1], batch, first_column, depth);
  };
  grid_dependency_wait();
  fetch(0);
  for (int depth = 0; depth < Depth; depth += Step) {
    left.publish(), right.publish();
    __syncthreads();
    if (depth + Step < Depth) fetch(depth + Step);
    UNROLL
    for (int k = 0; k < Step; k += on_tensor_cores ? 16 : 1) {
      if constexpr (on_tensor_cores) {
        const uint4 a[]{left.template fragments<true>(warp_row, k),
                        left.template fragments<true>(warp_row + 16, k)};
        UNROLL
        for (int n = 0; n < 4; n += 2) {
          const uint4 b = right.template fragments<false>(warp_column + 8 * n, k);
          UNROLL
          for (int m = 0; m < 2; ++m) {
            mma(sums[4 * m + n], a[m].x, a[m].y, a[m].z, a[m].w, b.x, b.y);
            mma(sums[4 * m + n + 1], a[m].x, a[m].y, a[m].z, a[m].w, b.z, b.w);
          }
        }
      } else {
        UNROLL
        for (int i = 0; i < 32; ++i) sums[i / 4][i % 4] += left.at(row_of(i), k) * right.at(column_of(i), k);
      }
    }
    __syncthreads();
  }

  // Through shared memory, each thread gets 8 neighbouring columns of 4 rows.
  using Writer = Epilogue<Body, 8>;
  constexpr int pitch = 64 + 4;
  Sum* const result = reinterpret_cast<Sum*>(shared);
  UNROLL
  for (int i = 0; i < 32; ++i) result[row_of(i) * pitch + column_of(i)] = sums[i / 4][i % 4];
  __syncthreads();
  Writer writer;
  UNROLL
  for (int turn = 0; turn < 4; ++turn) {
    const int own = threadIdx.x / 8 + 16 * turn, column = first_column + lane % 8 * 8;
    const int row = top + own < Left::size ? batch * Left::size + top + own : -1;
    const auto values = *reinterpret_cast<const Pack<Sum, 8>*>(result + own * pitch + lane % 8 * 8);
    writer.apply(slots, row, column, Writer::fetch(slots, row, column), values.lanes);
  }
}

}  // namespace lamina
