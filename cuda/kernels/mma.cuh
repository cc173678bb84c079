#pragma once

// mma.sync, and the copies that feed it.

#include "cuda/kernels/conv_problem.cuh"
#include "cuda/kernels/elements.cuh"

namespace lamina {

/// sum [16, 8] += a [16, 16] times b [16, 8].
LAMINA_INLINE void mma(float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                       unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." LAMINA_HALVES
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

/// Zeros unless `wanted`.
template <int Bytes>
LAMINA_INLINE void copy_async(unsigned to, const void* slot, int element, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to),
               "l"(static_cast<const Half*>(slot) + (wanted ? element : 0)), "n"(Bytes),
               "r"(wanted ? Bytes : 0)
               : "memory");
}
LAMINA_INLINE void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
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
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < Rows * Vectors; i += Threads) visit(int(i / Vectors), int(i % Vectors));
}

}  // namespace lamina
