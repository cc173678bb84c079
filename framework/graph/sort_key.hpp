#pragma once

// Sorting compares unsigned integers, whatever it sorts. This is written once for the CPU and for NVRTC.

#include "framework/graph/functions.hpp"

namespace lamina::detail {

/// Of a real's bits. Both zeros are equal, and every NaN is the largest.
template <class Word>
LAMINA_INLINE Word real_key(Word bits, Word infinity) {
  constexpr Word sign = Word(1) << (8 * sizeof(Word) - 1);
  const Word size = bits & ~sign;
  return size > infinity ? ~Word(0) : (bits & sign) != 0 ? sign - size : sign + size;
}

LAMINA_INLINE unsigned sort_key(int x) { return unsigned(x) ^ 1U << 31; }
LAMINA_INLINE unsigned long long sort_key(long long x) { return x ^ 1ULL << 63; }
LAMINA_INLINE unsigned sort_key(float x) { return real_key(__builtin_bit_cast(unsigned, x), 0xffU << 23); }
LAMINA_INLINE unsigned long long sort_key(double x) {
  return real_key(__builtin_bit_cast(unsigned long long, x), 0x7ffULL << 52);
}

}  // namespace lamina::detail
