#pragma once

// Element types and their way between memory and registers. Kernels include no toolkit header: those
// would have to exist at run time, and triple the time to compile.

#include "cuda/kernels/fast_functions.cuh"

#define UNROLL _Pragma("unroll")

namespace lamina {

using u8 = unsigned char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
// Halves exist in memory only: in registers they are floats that have been rounded.
struct bf16 {
  unsigned short bits;
};
struct f16 {
  unsigned short bits;
};
template <class T>
constexpr bool is_f16 = false;
template <>
constexpr bool is_f16<f16> = true;

// What this kernel's tensor cores multiply. On its way to them a float counts as two halves.
#ifdef LAMINA_F16
using Half = f16;
#define LAMINA_HALVES "f16.f16"
#else
using Half = bf16;
#define LAMINA_HALVES "bf16.bf16"
#endif
#if defined(LAMINA_TF32) || defined(LAMINA_F32)
using Term = float;
#else
using Term = Half;
#endif
constexpr int halves_per_term = sizeof(Term) / 2;
/// Whether a pass reads the filter across its sum. Floats can't be, so they are stored transposed.
constexpr bool transposes_filter(bool backward) { return backward && halves_per_term == 1; }

extern __shared__ __align__(1024) char shared[];

/// From Hopper on, a kernel is launched while its predecessors still run. It touches no memory before this.
LAMINA_INLINE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

LAMINA_INLINE unsigned short f16_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
LAMINA_INLINE float f16_value(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

/// Rounds both to halves, `low` into the lower bits.
template <class T>
LAMINA_INLINE unsigned pair_of(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned both;
  if constexpr (is_f16<T>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  }
  return both;
#else
  const auto round = [](float x) {
    if (is_f16<T>) return unsigned(f16_bits(x));
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

/// What a register holds for the real `T` that is nearest to `x`.
template <class T>
LAMINA_INLINE auto round_to(auto x) {
  if constexpr (sizeof(T) > 2) {
    return T(x);
  } else {
    return is_f16<T> ? f16_value(f16_bits(x)) : __uint_as_float(pair_of<T>(0, x));
  }
}

/// `Count` neighbouring elements, moved with the widest instructions.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T lanes[Count];

  LAMINA_INLINE T get(int lane) const { return lanes[lane]; }
  LAMINA_INLINE void set(int lane, T value) { lanes[lane] = value; }
};
template <class T>
  requires(sizeof(T) == 2)
struct Pack<T, 1> {
  unsigned short bits;

  LAMINA_INLINE float get(int) const {
    return is_f16<T> ? f16_value(bits) : __uint_as_float(unsigned(bits) << 16);
  }
  LAMINA_INLINE void set(int, float rounded) {
    bits = is_f16<T> ? f16_bits(rounded) : __float_as_uint(rounded) >> 16;
  }
};
template <class T, int Count>
  requires(sizeof(T) == 2 && Count > 1)
struct alignas(2 * Count < 16 ? 2 * Count : 16) Pack<T, Count> {
  unsigned pairs[Count / 2];

  LAMINA_INLINE float get(int lane) const {
    if (is_f16<T>) return f16_value(pairs[lane / 2] >> lane % 2 * 16);
    return __uint_as_float(lane % 2 ? pairs[lane / 2] & 0xffff0000U : pairs[lane / 2] << 16);
  }
  /// Lanes are set in order.
  LAMINA_INLINE void set(int lane, float rounded) {
    const unsigned bits = is_f16<T> ? f16_bits(rounded) : __float_as_uint(rounded);
    pairs[lane / 2] = lane % 2 ? __byte_perm(pairs[lane / 2], bits, is_f16<T> ? 0x5410 : 0x7632) : bits;
  }
};

/// The unsigned type that moves a pack in one instruction, or in 16-byte pieces.
template <int Bytes>
struct Word {
  uint4 pieces[Bytes / 16];
};
template <>
struct Word<1> {
  unsigned char piece;
};
template <>
struct Word<2> {
  unsigned short piece;
};
template <>
struct Word<4> {
  unsigned piece;
};
template <>
struct Word<8> {
  uint2 piece;
};

template <class To, class From>
LAMINA_INLINE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// Spares the test of a generic address, unless this kernel keeps some slots in shared memory.
LAMINA_INLINE void assume_global(const void* slot) {
#ifndef LAMINA_SHARED_SLOTS
  __builtin_assume(__isGlobal(slot));
#endif
}

template <class T, int Count, class Index>
LAMINA_INLINE Pack<T, Count> load(const void* slot, Index at, bool wanted = true) {
  assume_global(slot);
  using Moved = Word<sizeof(T) * Count>;
  Moved word{};
  if (wanted) word = *reinterpret_cast<const Moved*>(static_cast<const T*>(slot) + at);
  return bit_cast<Pack<T, Count>>(word);
}

template <class T, int Count, class Index>
LAMINA_INLINE void store(void* slot, Index at, const Pack<T, Count>& pack, bool wanted = true) {
  assume_global(slot);
  using Moved = Word<sizeof(T) * Count>;
  if (wanted) *reinterpret_cast<Moved*>(static_cast<T*>(slot) + at) = bit_cast<Moved>(pack);
}

/// Stores the first `count` lanes.
template <class T, int Count, class Index>
LAMINA_INLINE void store_first(int count, void* slot, Index at, const Pack<T, Count>& pack,
                               bool wanted = true) {
  if (count == Count) return store(slot, at, pack, wanted);
  UNROLL
  for (int l = 0; l < Count - 1; ++l) {
    Pack<T, 1> one;
    one.set(0, pack.get(l));
    store(slot, at + l, one, wanted && l < count);
  }
}

template <class T, class Index>
LAMINA_INLINE void prefetch_to_l2(const void* slot, Index at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const T*>(slot) + at));
}

/// A launch's addresses.
template <int Count>
struct Slots {
  void* at[Count];
};

/// Also the `Finish` of a program without accumulators.
struct Nothing {
  using Fetched = int;
  LAMINA_INLINE static int fetch(auto&&...) { return 0; }
  LAMINA_INLINE static void apply(auto&&...) {}
};

}  // namespace lamina
