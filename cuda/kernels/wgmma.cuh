#pragma once

// Hopper's warpgroup products. In shared memory every row is 64 halves, 128 bytes, swizzled in groups of 8
// rows; a box is 64 such rows. cuda/codegen/wgmma_source.hpp writes the instructions themselves.

#include "cuda/kernels/elements.cuh"

namespace lamina {

constexpr int box_bytes = 64 * 128;

/// Where 8 halves of a row lie among boxes of `rows` rows. This also spares ldmatrix bank conflicts.
LAMINA_INLINE int swizzled(unsigned row, unsigned vector, int rows) {
  return (vector / 8 * rows + row) * 128 + (vector ^ row) % 8 * 16;
}

/// Describes the `slice`-th 16 terms of an operand. They run along its rows, or if it is `Transposed`,
/// down them; then each further 64 of its width lie `BoxBytes` on.
template <bool Transposed, int BoxBytes = box_bytes>
LAMINA_INLINE unsigned long long operand(unsigned address, int slice) {
  constexpr unsigned long long next_box = Transposed ? BoxBytes / 16 : 1, next_rows = 1024 / 16,
                               swizzle_128 = 1;
  return ((address & 0x3ffff) / 16 + slice * (Transposed ? 128 : 2)) | next_box << 16 | next_rows << 32 |
         swizzle_128 << 62;
}

/// Keeps the compiler from moving uses of the sums past the asynchronous products.
template <int Tiles, int Count>
LAMINA_INLINE void pin(float (&sums)[Tiles][Count]) {
  UNROLL
  for (int i = 0; i < Tiles * Count; ++i) asm volatile("" : "+f"(sums[i / Count][i % Count])::"memory");
}

/// Starts `issue(0)` to `issue(Count - 1)` as one group of products.
template <int Count>
LAMINA_INLINE void start_products(auto issue) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL
  for (int i = 0; i < Count; ++i) issue(i);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Waits until no more than so many groups run.
template <int Running>
LAMINA_INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
}

/// The number of this thread's warpgroup, in a form that the compiler knows to be uniform.
LAMINA_INLINE int warpgroup() { return __shfl_sync(~0U, threadIdx.x / 128, 0); }

}  // namespace lamina
