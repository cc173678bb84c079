#pragma once

// A whole scan in one kernel. A cluster of blocks takes eight samples through every turn, and its barrier
// stands where a launch would end. Each block keeps its share of the filter in registers. Prefetching the
// next turn's inputs costs more than it saves.

#include "cuda/kernels/mma.cuh"

namespace lamina {

/// The product is [`Rows`, `Depth`] times [`Depth`, `Columns`]. A warp takes 16 columns, and one of `Parts`
/// of the depth. The filter is the mma's first operand, so that the second holds just the eight samples.
template <int Rows, int Depth, int Columns, bool Backward, int Blocks, int Parts>
class ResidentScan {
 public:
  LAMINA_INLINE explicit ResidentScan(const void* filter) {
    grid_dependency_wait();
    UNROLL
    for (int i = 0; i < 8 * steps; ++i) {
      const int column = left_ + 16 * (warp_ / Parts) + i % 2 * 8 + lane_ / 4,
                term = first_term() + i / 8 * 32 + i / 2 % 4 * 2;
      const auto bits = [&](int k) -> unsigned {
        return load<Half, 1>(filter, Backward ? k * Columns + column : column * Depth + k).bits;
      };
      weights_[i] = bits(term) | bits(term + 1) << 16;
    }
  }

  LAMINA_INLINE static void barrier() {
    asm volatile("barrier.cluster.arrive.release.aligned;\nbarrier.cluster.wait.acquire.aligned;" ::
                     : "memory");
  }

  template <class Body>
  LAMINA_INLINE void map(void* const* slots) const {
    constexpr int each = Body::columns / Rows;
    Nothing nothing;
    for (int at = top_ * each + blockIdx.x % Blocks * threads + threadIdx.x; at < min(top_ + 8, Rows) * each;
         at += Blocks * threads)
      Body::apply(slots, 0, at, Body::fetch(slots, 0, at), nothing, nothing);
  }

  /// Slot 0 is the source.
  template <class Body>
  LAMINA_INLINE void multiply(void* const* slots) const {
    Pack<Half, 8> source[steps];
    UNROLL
    for (int step = 0; step < steps; ++step)
      source[step] =
          load<Half, 8>(slots[0], min(top_ + lane_ / 4, Rows - 1) * Depth + first_term() + 32 * step);
    constexpr int across = width / Body::lanes, packs = (8 * across + threads - 1) / threads;
    const auto row_of = [&](int pack) { return (pack * threads + int(threadIdx.x)) / across; };
    const auto column_of = [&](int pack) {
      return (pack * threads + int(threadIdx.x)) % across * Body::lanes;
    };
    typename Body::Fetched fetched[packs];
    UNROLL
    for (int pack = 0; pack < packs; ++pack)
      fetched[pack] = Body::fetch(slots, min(top_ + min(row_of(pack), 7), Rows - 1), left_ + column_of(pack));

    float sums[2][4] = {};
    UNROLL
    for (int i = 0; i < 2 * steps; ++i) {
      const unsigned *a = weights_ + 4 * i, *b = source[i / 2].pairs + i % 2 * 2;
      mma(sums[i % 2], a[0], a[1], a[2], a[3], b[0], b[1]);
    }
    auto* const parts = reinterpret_cast<float(*)[8][width + 4]>(shared);
    UNROLL
    for (int i = 0; i < 4; ++i)
      parts[warp_ % Parts][lane_ % 4 * 2 + i % 2][16 * (warp_ / Parts) + i / 2 * 8 + lane_ / 4] =
          sums[0][i] + sums[1][i];
    __syncthreads();

    UNROLL
    for (int pack = 0; pack < packs; ++pack) {
      const int row = row_of(pack), column = column_of(pack);
      if (row >= 8 || top_ + row >= Rows) continue;
      float totals[Body::lanes] = {};
      UNROLL
      for (int i = 0; i < Parts * Body::lanes; ++i)
        totals[i % Body::lanes] += parts[i / Body::lanes][row][column + i % Body::lanes];
      const struct {
        const float* v0;
      } given{totals};
      Nothing nothing;
      Body::apply(slots, top_ + row, left_ + column, fetched[pack], given, nothing);
    }
  }

 private:
  /// A block's columns, and the steps of 32 terms that a warp takes. A thread has 8 terms in a row of each.
  static constexpr int width = Columns / Blocks, steps = Depth / 32 / Parts, threads = 2 * width * Parts;

  LAMINA_INLINE int first_term() const { return warp_ % Parts * steps * 32 + lane_ % 4 * 8; }

  const int lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32;
  const int top_ = blockIdx.x / Blocks * 8, left_ = blockIdx.x % Blocks * width;
  unsigned weights_[8 * steps];
};

}  // namespace lamina
