#pragma once

// Runs a product's program on the results that a thread holds, and reduces its accumulators by channel.

#include "cuda/kernels/elements.cuh"

namespace lamina {

/// For `Width` neighbouring columns. A row of -1, and columns past the last, are left out.
template <class Body, int Width>
struct Epilogue {
  static constexpr int lanes = Body::lanes, packs = Width / lanes;
  struct Fetched {
    typename Body::Fetched pack[packs];
  };
  typename Body::template Accumulators<lanes> accumulators[packs];

  LAMINA_INLINE static Fetched fetch(void* const* slots, int row, int column) {
    Fetched fetched;
    UNROLL
    for (int p = 0; p < packs; ++p) {
      fetched.pack[p] =
          Body::fetch(slots, max(row, 0), column + p * lanes < Body::columns ? column + p * lanes : 0);
    }
    return fetched;
  }

  /// `own`, with what depends only on the column taken from another row, so that one copy stays in registers.
  LAMINA_INLINE static Fetched sharing_columns(Fetched own, const Fetched& other) {
    UNROLL
    for (int p = 0; p < packs; ++p) Body::share_columns(own.pack[p], other.pack[p]);
    return own;
  }

  /// If all is known to be `Inside`, no branch keeps the compiler from interleaving several rows.
  template <bool Inside = false, class Sum>
  LAMINA_INLINE void apply(void* const* slots, int row, int column, const Fetched& fetched, const Sum* sums) {
    UNROLL
    for (int p = 0; p < packs; ++p) {
      const struct {
        const Sum* v0;
      } given{sums + p * lanes};
      if (Inside || (row >= 0 && column + p * lanes < Body::columns))
        Body::apply(slots, row, column + p * lanes, fetched.pack[p], given, accumulators[p]);
    }
  }

  /// Adds up the accumulators of a warp, in which lanes `Period` apart share columns. `scratch` is
  /// [total][Warps][Columns], and `place` this thread's place in the last two.
  template <int Period, int Warps, int Columns>
  LAMINA_INLINE void post(float* scratch, int place) {
    UNROLL
    for (int p = 0; p < packs; ++p) {
      int which = 0;
      accumulators[p].each(accumulators[p], [&](float* own, float*, auto) {
        UNROLL
        for (int l = 0; l < lanes; ++l) {
          UNROLL
          for (int bit = Period; bit < 32; bit *= 2) own[l] += __shfl_xor_sync(~0U, own[l], bit);
          if (threadIdx.x % 32 < Period) scratch[which * Warps * Columns + place + p * lanes + l] = own[l];
        }
        ++which;
      });
    }
  }

  /// After a barrier: adds up the warps' sums for column `left + offset` and stores them as `part`.
  template <class Finish, int Warps, int Columns>
  LAMINA_INLINE static void finish(void* const* slots, const float* scratch, int part, int left, int offset) {
    if (offset >= Columns || left + offset >= Body::columns) return;
    typename Body::template Accumulators<1> result;
    result.each(result, [&](float* total, float*, auto) {
      UNROLL
      for (int warp = 0; warp < Warps; ++warp) *total += scratch[warp * Columns + offset];
      scratch += Warps * Columns;
    });
    Nothing nothing;
    Finish::apply(slots, part, left + offset, Finish::fetch(slots, part, left + offset), result, nothing);
  }
};

}  // namespace lamina
