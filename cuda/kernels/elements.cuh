#pragma once

// Element types and their way between memory and registers. Kernels include no toolkit header: those
// would have to exist at run time, and triple the time to compile.

#include "framework/graph/functions.hpp"

#define UNROLL _Pragma("unroll")

namespace lamina {

using u8 = unsigned char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
/// In memory only: in registers it is a float that has been rounded.
struct bf16 {
  unsigned short bits;
};

extern __shared__ __align__(1024) char shared[];

/// From Hopper on, a kernel is launched while its predecessors still run. It touches no memory before this.
LAMINA_INLINE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Rounds both to bf16, `low` into the lower half.
LAMINA_INLINE unsigned pack_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  const auto round = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}
LAMINA_INLINE float round_to_bf16(float x) { return __uint_as_float(pack_bf16(0, x)); }

/// `Count` neighbouring elements, moved with the widest instructions.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T lanes[Count];

  LAMINA_INLINE T get(int lane) const { return lanes[lane]; }
  LAMINA_INLINE void set(int lane, T value) { lanes[lane] = value; }
};
template <>
struct Pack<bf16, 1> {
  unsigned short bits;

  LAMINA_INLINE float get(int) const { return __uint_as_float(unsigned(bits) << 16); }
  LAMINA_INLINE void set(int, float rounded) { bits = __float_as_uint(rounded) >> 16; }
};
template <int Count>
struct alignas(2 * Count < 16 ? 2 * Count : 16) Pack<bf16, Count> {
  unsigned pairs[Count / 2];

  LAMINA_INLINE float get(int lane) const {
    return __uint_as_float(lane % 2 ? pairs[lane / 2] & 0xffff0000U : pairs[lane / 2] << 16);
  }
  /// Lanes are set in order.
  LAMINA_INLINE void set(int lane, float rounded) {
    pairs[lane / 2] =
        lane % 2 ? __byte_perm(pairs[lane / 2], __float_as_uint(rounded), 0x7632) : __float_as_uint(rounded);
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

template <class T, int Count, class Index>
LAMINA_INLINE Pack<T, Count> load(const void* slot, Index at, bool wanted = true) {
  __builtin_assume(__isGlobal(slot));
  using Moved = Word<sizeof(T) * Count>;
  Moved word{};
  if (wanted) word = *reinterpret_cast<const Moved*>(static_cast<const T*>(slot) + at);
  return bit_cast<Pack<T, Count>>(word);
}

template <class T, int Count, class Index>
LAMINA_INLINE void store(void* slot, Index at, const Pack<T, Count>& pack, bool wanted = true) {
  __builtin_assume(__isGlobal(slot));
  using Moved = Word<sizeof(T) * Count>;
  if (wanted) *reinterpret_cast<Moved*>(static_cast<T*>(slot) + at) = bit_cast<Moved>(pack);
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
