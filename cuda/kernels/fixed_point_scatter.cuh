#pragma once

// Sums of many narrow values by integer atomics, whose order doesn't matter. Each element of the table counts
// in units of its own: 2^-`bits` of its largest term's power of two. That is finer than a float's sum.

#include "cuda/kernels/elements.cuh"

namespace lamina {

/// `P` has the fields of `detail::ScatterProblem`, and `bits`. The three kernels run in this order.
template <class P>
class FixedPointScatter {
 public:
  /// The slots are the keys, the values and zeros for the exponents.
  LAMINA_INLINE static void exponents(void* const* slots) {
    each_term(slots, [&](int at, float value, unsigned largest) {
      const unsigned own = max(__float_as_uint(value) & exponent_mask, 1U << 23);
      if (own > largest) atomicMax(static_cast<unsigned*>(slots[2]) + at, own);
    });
  }

  /// Then come zeros for the sums. Where a term isn't finite, they note which signs of infinity occur.
  LAMINA_INLINE static void sums(void* const* slots) {
    each_term(slots, [&](int at, float value, unsigned largest) {
      auto* const sum = static_cast<unsigned long long*>(slots[3]) + at;
      if (largest != exponent_mask) {
        const float two_over_largest = __uint_as_float(exponent_mask - largest);
        atomicAdd(sum, __float2ll_rn(value * two_over_largest * float(1ULL << (P::bits - 1))));
      } else if (!isfinite(value)) {
        atomicOr(sum, (value < 0 ? 0 : positive) | (value > 0 ? 0 : negative));
      }
    });
  }

  /// The slots are the exponents, the sums and the result.
  LAMINA_INLINE static void totals(void* const* slots) {
    const int at = blockIdx.x * 256 + threadIdx.x;
    grid_dependency_wait();
    if (at >= P::outer * P::entries * P::inner) return;
    const float largest = load<float, 1>(slots[0], at).get(0);
    const i64 sum = load<i64, 1>(slots[1], at).get(0);
    const float total = isfinite(largest) ? float(sum) * (1.0F / (1ULL << P::bits)) * largest
                                          : (sum & positive ? largest : 0) - (sum & negative ? largest : 0);
    store(slots[2], at, Pack<float, 1>{total});
  }

 private:
  static constexpr unsigned exponent_mask = 0x7f800000, positive = 1, negative = 2;

  /// Calls `visit(place in the table, value, its exponent so far)` for four terms, but for zeros.
  LAMINA_INLINE static void each_term(void* const* slots, auto visit) {
    constexpr unsigned inner = P::inner, length = P::length;
    int places[4];
    float values[4];
    unsigned largest[4];
    grid_dependency_wait();
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const unsigned at = (blockIdx.x * 4 + i) * 256 + threadIdx.x,
                     row = P::keys_have_outer ? at / inner : at / inner % length;
      const bool exists = at < P::outer * length * inner;
      const int key =
          load<int, 1>(slots[0], P::keys_have_inner ? row * inner + at % inner : row, exists).get(0);
      values[i] = load<float, 1>(slots[1], at, exists).get(0);
      places[i] =
          key < 0 || values[i] == 0 ? -1 : int((at / inner / length * P::entries + key) * inner + at % inner);
    }
    UNROLL
    for (int i = 0; i < 4; ++i) largest[i] = load<unsigned, 1>(slots[2], places[i], places[i] >= 0).get(0);
    UNROLL
    for (int i = 0; i < 4; ++i) {
      if (places[i] >= 0) visit(places[i], values[i], largest[i]);
    }
  }
};

}  // namespace lamina
