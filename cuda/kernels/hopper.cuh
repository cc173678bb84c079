#pragma once

// A pipeline from Hopper's TMA to its warpgroup products.

#include "cuda/kernels/conv_problem.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/mbarrier.cuh"
#include "cuda/kernels/mma.cuh"
#include "cuda/kernels/wgmma.cuh"

namespace lamina {

struct alignas(64) TensorMap {
  char opaque[128];
};

/// Stages that one thread fills and `Readers` warps empty. A `turn` counts uses from 0. The `Blocks` of a
/// cluster take the same turns, and each copies a part of the column matrix to all of them.
template <int Stages, int Bytes, int Readers, int Blocks>
struct Pipeline {
  /// The stages and then their barriers, from the start of shared memory.
  static constexpr int bytes = Stages * Bytes + 128;
  const unsigned base = __cvta_generic_to_shared(shared);

  LAMINA_INLINE unsigned stage(unsigned turn) const { return base + turn % Stages * Bytes; }
  LAMINA_INLINE Mbarrier filled(unsigned turn) const { return {base + Stages * Bytes + turn % Stages * 16}; }
  LAMINA_INLINE Mbarrier emptied(unsigned turn) const { return {filled(turn).address + 8}; }

  LAMINA_INLINE Pipeline() {
    if (threadIdx.x < Stages) {
      filled(threadIdx.x).init(1);
      emptied(threadIdx.x).init(Readers * Blocks);
      publish_to_async_proxy();
    }
    Blocks > 1 ? cluster_sync() : __syncthreads();
  }

  LAMINA_INLINE void begin_filling(unsigned turn) const {
    emptied(turn).await(turn / Stages + 1);
    filled(turn).expect(Bytes);
  }
  LAMINA_INLINE void await_filled(unsigned turn) const { filled(turn).await(turn / Stages); }
  LAMINA_INLINE void release(unsigned turn) const {
    if (threadIdx.x % 32 < Blocks)
      Blocks > 1 ? emptied(turn).arrive_in(threadIdx.x % 32) : emptied(turn).arrive();
  }
  /// After so many `turns`. A block must stay until the others have stopped arriving at its barriers.
  LAMINA_INLINE void drain(unsigned turns) const {
    for (unsigned turn = turns; Blocks > 1 && turn < turns + Stages; ++turn)
      emptied(turn).await(turn / Stages + 1);
  }

  /// 64 channels of one tap of some rows of a [row][tap][channel] tensor; zeros past its ends.
  LAMINA_INLINE void copy_rows(unsigned turn, int offset, const TensorMap& map, int row, int tap,
                               int channel) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4,%5}], "
        "[%2];" ::"r"(stage(turn) + offset),
        "l"(&map), "r"(filled(turn).address), "r"(channel / halves_per_term), "r"(tap), "r"(row)
        : "memory");
  }
  /// 64 channels of one tap of the column matrix, from `row` on. TMA walks the image.
  LAMINA_INLINE void copy_im2col(unsigned turn, int offset, const TensorMap& map,
                                 const detail::ConvProblem& problem, const detail::Point& phase, int row,
                                 const detail::Point& tap, int channel) const {
    const detail::Point at = problem.position(row), reach = problem.reach(tap);
    const int w = at.w * problem.width.step() + problem.width.lowest(),
              h = at.h * problem.height.step() + problem.height.lowest();
    const unsigned short right = problem.width.origin(phase.w) + reach.w - problem.width.lowest();
    const unsigned short down = problem.height.origin(phase.h) + reach.h - problem.height.lowest();
    asm volatile(
        "{ .reg .pred alone; setp.eq.s32 alone, %9, 1;\n"
        "@alone cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};\n"
        "@!alone "
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::"
        "cluster "
        "[%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8}, %9; }" ::"r"(stage(turn) + offset),
        "l"(&map), "r"(filled(turn).address), "r"(channel / halves_per_term), "r"(w), "r"(h), "r"(at.sample),
        "h"(right), "h"(down), "n"((1 << Blocks) - 1)
        : "memory");
  }
};

/// Runs `steps` stages from `turn` on through `multiply(sums, stage's address, slice, keeps)`, and waits for
/// the sums.
template <class Pipe, int Tiles, int Count, class Multiply>
LAMINA_INLINE void consume(const Pipe& pipe, unsigned& turn, int steps, float (&sums)[Tiles][Count],
                           Multiply multiply) {
  UNROLL
  for (int i = 0; i < Tiles * Count; ++i) sums[i / Count][i % Count] = 0;
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++turn) {
    pipe.await_filled(turn);
#ifdef LAMINA_F32
    // Tensor cores truncate their sums, so those stay short.
    float part[Tiles][Count];
    start_products<4>([&](int slice) { multiply(part, pipe.stage(turn), slice, slice > 0); });
    await_products<0>(), pin(part);
    pipe.release(turn);
    UNROLL
    for (int i = 0; i < Tiles * Count; ++i) sums[i / Count][i % Count] += part[i / Count][i % Count];
#else
    start_products<4>([&](int slice) { multiply(sums, pipe.stage(turn), slice, true); });
    await_products<1>();
    if (step > 0) pipe.release(turn - 1);
#endif
  }
  await_products<0>();
  pin(sums);
#ifndef LAMINA_F32
  if (steps > 0) pipe.release(turn - 1);
#endif
}

}  // namespace lamina
