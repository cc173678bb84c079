#pragma once

// Hopper's TMA and warpgroup products (wgmma). In shared memory every row is 64 halves,
// 128 bytes, swizzled in groups of 8 rows; a box is 64 such rows.

#include "cuda/kernels/conv_problem.cuh"
#include "cuda/kernels/epilogue.cuh"

namespace lamina {

constexpr int box_bytes = 64 * 128;

struct alignas(64) TensorMap {
  char opaque[128];
};

/// Stages that one thread fills and `Readers` warps empty. A `turn` counts uses from 0.
template <int Stages, int Bytes, int Readers>
struct Pipeline {
  /// The stages and then their barriers, from the start of shared memory.
  static constexpr int bytes = Stages * Bytes + 128;
  const unsigned base = __cvta_generic_to_shared(shared);

  LAMINA_INLINE unsigned stage(unsigned turn) const { return base + turn % Stages * Bytes; }
  LAMINA_INLINE unsigned filled(unsigned turn) const { return base + Stages * Bytes + turn % Stages * 16; }
  LAMINA_INLINE unsigned emptied(unsigned turn) const { return filled(turn) + 8; }

  LAMINA_INLINE Pipeline() {
    if (threadIdx.x < Stages) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(threadIdx.x)));
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(emptied(threadIdx.x)), "n"(Readers));
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
  }

  LAMINA_INLINE static void await(unsigned barrier, unsigned parity) {
    for (unsigned done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(barrier), "r"(parity)
                   : "memory");
    }
  }
  LAMINA_INLINE void begin_filling(unsigned turn) const {
    await(emptied(turn), (turn / Stages + 1) % 2);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled(turn)), "n"(Bytes)
                 : "memory");
  }
  LAMINA_INLINE void await_filled(unsigned turn) const { await(filled(turn), turn / Stages % 2); }
  LAMINA_INLINE void release(unsigned turn) const {
    if (threadIdx.x % 32 == 0)
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(emptied(turn)) : "memory");
  }

  /// 64 channels of one tap of some rows of a [row][tap][channel] tensor; zeros past its ends.
  LAMINA_INLINE void copy_rows(unsigned turn, int offset, const TensorMap& map, int row, int tap,
                               int channel) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4,%5}], "
        "[%2];" ::"r"(stage(turn) + offset),
        "l"(&map), "r"(filled(turn)), "r"(channel), "r"(tap), "r"(row)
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
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, "
        "{%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(stage(turn) + offset),
        "l"(&map), "r"(filled(turn)), "r"(channel), "r"(w), "r"(h), "r"(at.sample), "h"(right), "h"(down)
        : "memory");
  }
};

/// Describes the `slice`-th 16 terms of an operand. They run along its rows, or if it is `Transposed`,
/// down them; then each further 64 of its width are another box.
template <bool Transposed>
LAMINA_INLINE unsigned long long operand(unsigned address, int slice) {
  constexpr unsigned long long next_box = Transposed ? box_bytes / 16 : 1, next_rows = 1024 / 16,
                               swizzle_128 = 1;
  return ((address & 0x3ffff) / 16 + slice * (Transposed ? 128 : 2)) | next_box << 16 | next_rows << 32 |
         swizzle_128 << 62;
}

/// Runs `steps` stages from `turn` on through `multiply(stage's address, slice)`, and waits for the sums.
template <class Pipe, int Tiles, int Count, class Multiply>
LAMINA_INLINE void consume(const Pipe& pipe, unsigned& turn, int steps, float (&sums)[Tiles][Count],
                           Multiply multiply) {
  // The empty statements keep the compiler from moving uses of the sums past the asynchronous products.
  const auto pin = [&] {
    UNROLL
    for (int i = 0; i < Tiles * Count; ++i) asm volatile("" : "+f"(sums[i / Count][i % Count])::"memory");
  };
  UNROLL
  for (int i = 0; i < Tiles * Count; ++i) sums[i / Count][i % Count] = 0;
  pin();
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++turn) {
    pipe.await_filled(turn);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL
    for (int slice = 0; slice < 4; ++slice) multiply(pipe.stage(turn), slice);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0) pipe.release(turn - 1);
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin();
  if (steps > 0) pipe.release(turn - 1);
}

/// The number of this thread's warpgroup, in a form that the compiler knows to be uniform.
LAMINA_INLINE int warpgroup() { return __shfl_sync(~0U, threadIdx.x / 128, 0); }

}  // namespace lamina
