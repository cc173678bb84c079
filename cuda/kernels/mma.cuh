#pragma once

// mma.sync, and the copies that feed it.

#include "cuda/kernels/conv_problem.cuh"
#include "cuda/kernels/elements.cuh"

namespace lamina {

LAMINA_INLINE unsigned to_tf32(unsigned x) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(x) : "f"(__uint_as_float(x)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(__uint_as_float(x)));
#endif
  return x;
}

/// sum [16, 8] += a [16, 16] times b [16, 8], counted in halves.
LAMINA_INLINE void mma(float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                       unsigned b1) {
  const auto add = [&](float(&to)[4], auto of_a, auto of_b) {
#if defined(LAMINA_TF32) || defined(LAMINA_F32)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32"
#else
    asm("mma.sync.aligned.m16n8k16.row.col.f32." LAMINA_HALVES
#endif
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(to[0]), "+f"(to[1]), "+f"(to[2]), "+f"(to[3])
        : "r"(of_a(a0)), "r"(of_a(a1)), "r"(of_a(a2)), "r"(of_a(a3)), "r"(of_b(b0)), "r"(of_b(b1)));
  };
  const auto high = [](unsigned x) { return halves_per_term == 2 ? to_tf32(x) : x; };
#ifdef LAMINA_F32
  // Three products keep a float's digits, if the long sum is left to units that round: tensor cores truncate.
  const auto low = [&](unsigned x) { return __float_as_uint(__uint_as_float(x) - __uint_as_float(high(x))); };
  float part[4] = {};
  add(part, low, high), add(part, high, low), add(part, high, high);
  UNROLL
  for (int i = 0; i < 4; ++i) sum[i] += part[i];
#else
  add(sum, high, high);
#endif
}

/// Zeros unless `wanted`. A copy that `Streams` skips the first-level cache, and so leaves more of its
/// bandwidth to shared memory.
template <int Bytes, bool Streams = false>
LAMINA_INLINE void copy_async(unsigned to, const void* slot, int element, bool wanted) {
  const Half* const from = static_cast<const Half*>(slot) + (wanted ? element : 0);
  const int size = wanted ? Bytes : 0;
  if constexpr (Streams) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes), "r"(size)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes), "r"(size)
                 : "memory");
  }
}
/// Lets wgmma and TMA see what this thread has written to shared memory.
LAMINA_INLINE void publish_to_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
template <bool ForWgmma = false>
LAMINA_INLINE void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  if constexpr (ForWgmma) publish_to_async_proxy();
  __syncthreads();
}

/// Four 8x8 matrices; each lane names one row.
template <bool Transposed>
LAMINA_INLINE uint4 load_matrices(unsigned row) {
  uint4 m;
  if (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row));
  }
  return m;
}

/// Calls `visit(row, vector)` for all of a [`Rows`][`Vectors`] array, spread over the block.
template <int Rows, int Vectors, int Threads, class Visit>
LAMINA_INLINE void each_vector(Visit visit) {
  __builtin_assume(threadIdx.x < Threads);
#pragma unroll 4
  for (unsigned first = 0; first < Rows * Vectors; first += Threads) {
    if (const unsigned i = first + threadIdx.x; Rows * Vectors % Threads == 0 || i < Rows * Vectors)
      visit(int(i / Vectors), int(i % Vectors));
  }
}

}  // namespace lamina
