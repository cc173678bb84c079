#pragma once

// The element-wise functions, written once for the CPU and for NVRTC, which can include nothing.

#ifdef __CUDACC_RTC__
#define LAMINA_INLINE __device__ __forceinline__
#else
#include <math.h>  // NOLINT(modernize-deprecated-headers): the float overloads, under CUDA's names
#define LAMINA_INLINE [[gnu::always_inline]] inline
#endif

// Each function's name, number of arguments and rough cost in instructions.
// clang-format off
#define LAMINA_FUNCTIONS(X) \
  X(cast, 1, 0) X(negate, 1, 1) X(abs, 1, 1) X(square, 1, 1) X(sqrt, 1, 8) \
  X(rsqrt, 1, 12) X(exp, 1, 8) X(log, 1, 16) X(log1p, 1, 20) X(sin, 1, 20) \
  X(cos, 1, 20) X(tanh, 1, 16) X(relu, 1, 1) X(sigmoid, 1, 16) X(add, 2, 1) \
  X(subtract, 2, 1) X(multiply, 2, 1) X(divide, 2, 6) X(maximum, 2, 1) X(minimum, 2, 1) \
  X(pow, 2, 60) X(less, 2, 1) X(less_equal, 2, 1) X(equal, 2, 1) X(not_equal, 2, 1) \
  X(attains, 2, 3) X(both, 2, 1) X(either, 2, 1) X(mix, 2, 12) X(uniform, 2, 16) X(where, 3, 1) \
  X(shuffle, 3, 40) X(expm1, 1, 20) X(erf, 1, 24) X(floor, 1, 8) X(round, 1, 8) \
  X(multiply_add, 3, 1) X(tan, 1, 30) X(atan2, 2, 40) X(remainder, 2, 30) X(floor_divide, 2, 40) \
  X(bit_and, 2, 1) X(bit_or, 2, 1) X(bit_xor, 2, 1) X(shift_left, 2, 3) X(shift_right, 2, 3) \
  X(normal_cdf, 1, 16)
// clang-format on

namespace lamina::fn {

template <class T>
constexpr bool is_integer = T(0.5) == 0;

/// Integers wrap around, as hashes need. Signed ones would let the compiler assume that they don't.
template <class T>
struct Arithmetic {
  using Type = T;
};
template <>
struct Arithmetic<int> {
  using Type = unsigned;
};
template <>
struct Arithmetic<long long> {
  using Type = unsigned long long;
};
template <>
struct Arithmetic<long> {
  using Type = unsigned long;
};
template <class T>
using Wrapping = typename Arithmetic<T>::Type;

// A product is never fused into a sum, so that a value has the same bits in every kernel that
// recomputes it: the gradients of max and relu compare such values.
template <class T>
LAMINA_INLINE T multiply(T a, T b) {
  return T(Wrapping<T>(a) * Wrapping<T>(b));
}
#ifdef __CUDACC_RTC__
LAMINA_INLINE float multiply(float a, float b) { return __fmul_rn(a, b); }
LAMINA_INLINE double multiply(double a, double b) { return __dmul_rn(a, b); }
LAMINA_INLINE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
LAMINA_INLINE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }
#elif defined(__FMA__) || defined(__ARM_FEATURE_FMA)
LAMINA_INLINE float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
LAMINA_INLINE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }
#endif
/// The exception, for the terms of a convolution.
template <class T>
LAMINA_INLINE T multiply_add(T a, T b, T c) {
  return a * b + c;
}

template <class T>
LAMINA_INLINE T cast(T x) {
  return x;
}
template <class T>
LAMINA_INLINE T negate(T x) {
  return T(-Wrapping<T>(x));
}
template <class T>
LAMINA_INLINE T abs(T x) {
  return x <= 0 ? T(0 - Wrapping<T>(x)) : x;
}
template <class T>
LAMINA_INLINE T square(T x) {
  return multiply(x, x);
}
template <class T>
LAMINA_INLINE T sqrt(T x) {
  return ::sqrt(x);
}
template <class T>
LAMINA_INLINE T rsqrt(T x) {
  return 1 / ::sqrt(x);
}
template <class T>
LAMINA_INLINE T exp(T x) {
  return ::exp(x);
}
template <class T>
LAMINA_INLINE T log(T x) {
  return ::log(x);
}
template <class T>
LAMINA_INLINE T log1p(T x) {
  return ::log1p(x);
}
template <class T>
LAMINA_INLINE T expm1(T x) {
  return ::expm1(x);
}
template <class T>
LAMINA_INLINE T erf(T x) {
  return ::erf(x);
}
template <class T>
LAMINA_INLINE T floor(T x) {
  return ::floor(x);
}
template <class T>
LAMINA_INLINE T round(T x) {
  return ::rint(x);
}
template <class T>
LAMINA_INLINE T sin(T x) {
  return ::sin(x);
}
template <class T>
LAMINA_INLINE T cos(T x) {
  return ::cos(x);
}
template <class T>
LAMINA_INLINE T tan(T x) {
  return ::tan(x);
}
template <class T>
LAMINA_INLINE T atan2(T y, T x) {
  return ::atan2(y, x);
}
template <class T>
LAMINA_INLINE T tanh(T x) {
  return ::tanh(x);
}
template <class T>
LAMINA_INLINE T sigmoid(T x) {
  return 1 / (1 + ::exp(-x));
}
template <class T>
LAMINA_INLINE T normal_cdf(T x) {
  return T(0.5) + T(0.5) * ::erf(x * T(0.70710678118654752));
}
template <class T>
LAMINA_INLINE T add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
LAMINA_INLINE T subtract(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}
/// Truncates integers; only the library divides those, and never by zero.
template <class T>
LAMINA_INLINE T divide(T a, T b) {
  return a / b;
}
/// With the sign of `a`. No integers trap: a step that divides by zero fails, but still runs to its end.
template <class T>
LAMINA_INLINE T truncated_remainder(T a, T b) {
  if constexpr (is_integer<T>) {
    return b == 0 || b == -1 ? 0 : a % b;
  } else {
    return ::fmod(a, b);
  }
}
template <class T>
LAMINA_INLINE T remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T>
LAMINA_INLINE T floor_divide(T a, T b) {
  const T rest = truncated_remainder(a, b);
  const T excess = rest != 0 && (rest < 0) != (b < 0) ? 1 : 0;
  if constexpr (is_integer<T>) {
    return b == 0 || b == -1 ? T(static_cast<unsigned long long>(a) * b) : a / b - excess;
  } else {
    return b == 0 ? a / b : ::rint((a - rest) / b) - excess;
  }
}
template <class T>
LAMINA_INLINE T bit_and(T a, T b) {
  return a & b;
}
template <class T>
LAMINA_INLINE T bit_or(T a, T b) {
  return a | b;
}
template <class T>
LAMINA_INLINE T bit_xor(T a, T b) {
  return a ^ b;
}
// As in PyTorch, a count that is negative or too large shifts every bit out.
template <class T>
LAMINA_INLINE T shift_left(T a, T count) {
  return count < 0 || count >= T(8 * sizeof(T)) ? 0 : T(static_cast<unsigned long long>(a) << count);
}
template <class T>
LAMINA_INLINE T shift_right(T a, T count) {
  return a >> (count < 0 || count >= T(8 * sizeof(T)) ? T(8 * sizeof(T)) - 1 : count);
}
// These three pass NaN on.
template <class T>
LAMINA_INLINE T relu(T x) {
  return x <= 0 ? T(0) : x;
}
template <class T>
LAMINA_INLINE T maximum(T a, T b) {
  return ((a > b) | (a != a)) ? a : b;  // NOLINT(misc-redundant-expression)
}
template <class T>
LAMINA_INLINE T minimum(T a, T b) {
  return ((a < b) | (a != a)) ? a : b;  // NOLINT(misc-redundant-expression)
}
template <class T>
LAMINA_INLINE T pow(T a, T b) {
  return ::pow(a, b);
}
template <class T>
LAMINA_INLINE bool less(T a, T b) {
  return a < b;
}
template <class T>
LAMINA_INLINE bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
LAMINA_INLINE bool equal(T a, T b) {
  return a == b;
}
template <class T>
LAMINA_INLINE bool not_equal(T a, T b) {
  return a != b;
}
/// Whether `x` is the `extreme` of its kind, as NaN always is.
template <class T>
LAMINA_INLINE bool attains(T x, T extreme) {
  return (x == extreme) | (x != x);  // NOLINT(misc-redundant-expression)
}
template <class T>
LAMINA_INLINE bool both(T a, T b) {
  return (a != 0) & (b != 0);
}
template <class T>
LAMINA_INLINE bool either(T a, T b) {
  return (a != 0) | (b != 0);
}
template <class C, class T>
LAMINA_INLINE T where(C condition, T a, T b) {
  return condition ? a : b;
}

/// A new random key from a key and a counter (the SplitMix64 finaliser).
LAMINA_INLINE long long mix(long long key, long long counter) {
  using Word = unsigned long long;
  Word x = Word(key) + (Word(counter) + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return static_cast<long long>(x ^ x >> 31);
}

LAMINA_INLINE unsigned scramble(unsigned x) {
  x = (x ^ x >> 16) * 0x21f0aaadU;
  x = (x ^ x >> 15) * 0x735a2d97U;
  return x ^ x >> 15;
}

LAMINA_INLINE unsigned random_bits(long long key, long long index) {
  return scramble(scramble(unsigned(index) ^ unsigned(key)) + unsigned(key >> 32) + unsigned(index >> 32));
}

/// The `index`-th number of the stream `key`, in [0, 1).
LAMINA_INLINE float uniform(long long key, long long index) {
  return float(int(random_bits(key, index) >> 8)) * 0x1p-24F;
}

/// Where the permutation `key` of `count` things sends `index`. A Feistel network permutes the next
/// power of two, and is applied until it lands in range, so a shuffle needs no table and no host.
LAMINA_INLINE long long shuffle(long long index, long long count, long long key) {
  if (index < 0 || index >= count) return 0;  // its cycle might never come in range
  int bits = 6;                               // narrower halves would mix poorly
  while (count > 1LL << bits) ++bits;
  const int low_bits = bits / 2;
  const unsigned low_mask = (1U << low_bits) - 1;
  const unsigned high_mask = (1U << (bits - low_bits)) - 1;
  do {
    unsigned low = unsigned(index) & low_mask;
    auto high = unsigned(index >> low_bits);
    for (unsigned round = 1; round <= 3; ++round) {
      high ^= scramble(low + unsigned(key) * round + round * 0x9e3779b9U) & high_mask;
      low ^= scramble(high + unsigned(key >> 32) * round + round * 0x7f4a7c15U) & low_mask;
    }
    index = static_cast<long long>(high) << low_bits | low;
  } while (index >= count);
  return index;
}

}  // namespace lamina::fn
