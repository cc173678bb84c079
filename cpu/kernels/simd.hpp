#pragma once

// The widest vectors of the level that is being compiled, as the compiler's own vector types.

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>
#if defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace lamina::detail::cpu {

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX__)
inline constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
inline constexpr int vector_bytes = 16, vector_registers = 32;
#else
inline constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(vector_bytes)]] = T;
};
template <class T>
using Vector = typename VectorOf<T>::Type;
template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

namespace simd {

template <class T>
[[gnu::always_inline]] inline Vector<T> load(const T* from) {
  Vector<T> loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Vector<T> value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
[[gnu::always_inline]] inline Vector<T> broadcast(T x) {
  return x - Vector<T>{};
}

/// `a * b + c`, in one instruction where there is one.
template <class V>
[[gnu::always_inline]] inline V multiply_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool is_float = sizeof a[0] == sizeof(float);
  // clang-format off
#if defined(__FMA__) && defined(__AVX512F__)
  if constexpr (is_float) return _mm512_fmadd_ps(a, b, c); else return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__)
  if constexpr (is_float) return _mm256_fmadd_ps(a, b, c); else return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (is_float) return vfmaq_f32(c, a, b); else return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
  // clang-format on
}

/// Lane `i` is lane `Lanes[i]` of `a` followed by `b`.
template <int... Lanes, class V>
[[gnu::always_inline]] inline V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lanes...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Lanes...});
#endif
}

/// Of two vectors, in each group of `2 * Half` lanes: the first halves of both, and the second halves.
template <class T, int Half>
[[gnu::always_inline]] inline std::array<Vector<T>, 2> exchange_halves(Vector<T> a, Vector<T> b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return std::array{shuffle<((I & Half) != 0 ? lanes<T> + I - Half : I)...>(a, b),
                      shuffle<((I & Half) != 0 ? lanes<T> + I : I + Half)...>(a, b)};
  }(std::make_integer_sequence<int, lanes<T>>());
}

/// Lane `i` is the sum of all lanes of `rows[i]`.
template <class T, int Half = lanes<T> / 2>
[[gnu::always_inline]] inline Vector<T> sum_each(std::array<Vector<T>, lanes<T>>& rows) {
#pragma GCC unroll 8
  for (int row = 0; row < Half; ++row) {
    const auto [first, second] = exchange_halves<T, Half>(rows[row], rows[row + Half]);
    rows[row] = first + second;
  }
  if constexpr (Half > 1) return sum_each<T, Half / 2>(rows);
  return rows[0];
}

/// Transposes a square by exchanging the corners of ever smaller squares.
template <class T, int Half = lanes<T> / 2>
[[gnu::always_inline]] inline void transpose(std::array<Vector<T>, lanes<T>>& rows) {
#pragma GCC unroll 16
  for (int row = 0; row < lanes<T>; ++row) {
    if ((row & Half) != 0) continue;
    const auto [upper, lower] = exchange_halves<T, Half>(rows[row], rows[row + Half]);
    rows[row] = upper;
    rows[row + Half] = lower;
  }
  if constexpr (Half > 1) transpose<T, Half / 2>(rows);
}

}  // namespace simd
}  // namespace lamina::detail::cpu
