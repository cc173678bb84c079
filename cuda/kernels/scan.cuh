#pragma once

// What runs between the turns of a scan that is a while node of its graph.

#include "cuda/kernels/elements.cuh"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle,
                                                                      unsigned value);

namespace lamina {

struct Progress {
  int* turn;
  /// Either may be null.
  const int* count;
  const bool* stop;
  int turns;
  bool reverse;

  LAMINA_INLINE int total() const { return count != nullptr ? *count : turns; }
};

/// Decides whether there is a first turn, or another.
extern "C" __global__ void advance(Progress progress, unsigned long long condition, bool starts) {
  const int turn = *progress.turn = starts ? 0 : *progress.turn + 1;
  const bool stopped = !starts && progress.stop != nullptr && *progress.stop;
  cudaGraphSetConditional(condition, turn < progress.total() && !stopped);
}

template <class Unit>
LAMINA_INLINE void copy_units(void* to, const void* from, i64 bytes) {
  for (i64 at = blockIdx.x * blockDim.x + threadIdx.x; at < bytes / i64(sizeof(Unit));
       at += gridDim.x * blockDim.x)
    static_cast<Unit*>(to)[at] = static_cast<const Unit*>(from)[at];
}

/// Copies the turn's entry out of `all`, or into it.
extern "C" __global__ void move(Progress progress, u8* entry, u8* all, i64 bytes, bool is_input) {
  all += (progress.reverse ? progress.total() - 1 - *progress.turn : *progress.turn) * bytes;
  u8* const to = is_input ? entry : all;
  const u8* const from = is_input ? all : entry;
  bytes % 16 == 0 ? copy_units<uint4>(to, from, bytes) : copy_units<u8>(to, from, bytes);
}

}  // namespace lamina
