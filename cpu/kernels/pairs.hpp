#pragma once

// Products of bf16 on AMX or AVX-512 BF16. Both take two neighbouring terms as one word, which is moved as a
// float. The left operand is a strip of 32 rows of words, and the right a panel with a row of 32 for each
// word.

#include <immintrin.h>

#include "cpu/bf16_units.hpp"
#include "cpu/kernels/panels.hpp"

namespace lamina::detail::cpu::pairs {

using Half = std::uint16_t;
/// A strip's rows and a panel's columns, and the terms that a vector holds.
inline constexpr std::int64_t side = 32;
/// A strip of so many terms stays in the first-level cache. Its rows have a vector to spare.
inline constexpr std::int64_t most_terms = 384, strip_pitch = (most_terms + side) / 2;

inline std::int64_t words_for(std::int64_t terms) { return round_up(terms, side) / 2; }
inline Half* halves_at(float* words) { return reinterpret_cast<Half*>(words); }

/// Up to a vector from `offset` on, with zeros after `count`. A negative `offset` gives only zeros.
[[gnu::always_inline]] inline __m512i load_halves(const Half* source, std::int64_t offset,
                                                  std::int64_t count) {
  const auto mask = offset < 0 ? 0U : _bzhi_u32(~0U, static_cast<unsigned>(std::min(count, side)));
  return _mm512_maskz_loadu_epi16(mask, source + std::max<std::int64_t>(offset, 0));
}
/// Copies `count` of those, and fills the last vector with zeros.
[[gnu::always_inline]] inline void copy_halves(Half* to, const Half* source, std::int64_t offset,
                                               std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += side)
    _mm512_storeu_si512(to + at, load_halves(source, offset < 0 ? -1 : offset + at, count - at));
}
/// A panel's row, from the rows of two terms.
[[gnu::always_inline]] inline void interleave(float* to, __m512i first, __m512i second) {
  const __m512i low = _mm512_unpacklo_epi16(first, second), high = _mm512_unpackhi_epi16(first, second);
  _mm512_storeu_si512(to, _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), high));
  _mm512_storeu_si512(to + 16,
                      _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), high));
}

/// This thread's use of the units.
class Multiplier {
 public:
  explicit Multiplier(Bf16Units units) : units_(units) {
    // Palette 1, and eight tiles of 16 rows by 64 bytes.
    alignas(64) static constexpr std::array<std::uint64_t, 8> tiles{
        1, 0, 0x0040004000400040, 0x0040004000400040, 0, 0, 0x1010101010101010, 0};
    if (units == Bf16Units::amx) asm volatile("ldtilecfg %0" ::"m"(tiles));
  }
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  ~Multiplier() {
    if (units_ == Bf16Units::amx) asm volatile("tilerelease");
  }

  /// Sets 32 rows of `sums`, or adds to them, in whole vectors. `panels` lie `panel_size` apart.
  void operator()(const float* strip, const float* panels, std::int64_t panel_size, std::int64_t terms,
                  Matrix<float> sums, std::int64_t columns, bool add, Prefetcher& prefetcher) const {
    for (std::int64_t left = 0; left < columns; left += side, panels += panel_size) {
      const Block block{strip, panels, words_for(terms), sums.from(0, left), add};
      std::array<Line, lines_each * most_terms / side> lines;
      const std::span<const Line> wanted(lines.data(),
                                         prefetcher.take(lines_each * block.words / 16, lines.data()));
      const bool is_wide = columns - left > 16;
      if (units_ == Bf16Units::amx) {
        is_wide ? on_tiles<true>(block, wanted) : on_tiles<false>(block, wanted);
        continue;
      }
      for (const Line line : wanted) __builtin_prefetch(line, 0, 2);
      const auto run = units_ == Bf16Units::avx512 ? (is_wide ? on_vectors<2, false> : on_vectors<1, false>)
                                                   : (is_wide ? on_vectors<2, true> : on_vectors<1, true>);
      run(block);
    }
  }

 private:
  /// Prefetched for each vector of terms.
  static constexpr std::int64_t lines_each = 5;

  struct Block {
    const float *strip, *panel;
    std::int64_t words;
    Matrix<float> sums;
    bool add;
  };

  template <int Tile, bool Streams = false>
  static void load_tile(const float* from, std::int64_t pitch) {
    if constexpr (Streams) {
      asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Tile) : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Tile) : "memory");
    }
  }
  /// Tiles 0 to 3 are the block's quarters, 4 and 5 hold the strip's halves, and 6 and 7 the panel's.
  template <int Tile>
  static void multiply_tile() {
    asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + Tile % 2), "i"(4 + Tile / 2), "i"(Tile));
  }
  template <int Tile>
  static void start_tile(const Block& block) {
    if (block.add)
      return load_tile<Tile>(block.sums.from(Tile / 2 * 16, Tile % 2 * 16).data, block.sums.pitch);
    asm volatile("tilezero %%tmm%c0" ::"i"(Tile));
  }
  template <int Tile>
  static void store_tile(const Block& block) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(block.sums.from(Tile / 2 * 16, Tile % 2 * 16).data),
                 "r"(block.sums.pitch), "i"(Tile)
                 : "memory");
  }

  template <bool Wide>
  static void on_tiles(const Block block, std::span<const Line> wanted) {
    start_tile<0>(block), start_tile<2>(block);
    if (Wide) start_tile<1>(block), start_tile<3>(block);
    for (std::int64_t word = 0; word < block.words; word += 16) {
      load_tile<4>(block.strip + word, strip_pitch), load_tile<6, true>(block.panel + word * side, side);
      multiply_tile<0>();
      if (Wide) load_tile<7, true>(block.panel + word * side + 16, side), multiply_tile<1>();
      load_tile<5>(block.strip + 16 * strip_pitch + word, strip_pitch), multiply_tile<2>();
      if (Wide) multiply_tile<3>();
      const std::size_t count = std::min<std::size_t>(lines_each, wanted.size());
      for (const Line line : wanted.first(count)) __builtin_prefetch(line, 0, 2);
      wanted = wanted.subspan(count);
    }
    store_tile<0>(block), store_tile<2>(block);
    if (Wide) store_tile<1>(block), store_tile<3>(block);
  }

  template <bool Emulated>
  [[gnu::always_inline]] static void add_pairs(Vector<float>& sum, Vector<float> a, Vector<float> b) {
    if constexpr (Emulated) {
      const auto half = [](Vector<float> words, int shift) {
        return std::bit_cast<Vector<float>>(std::bit_cast<Vector<std::uint32_t>>(words) << shift &
                                            0xffff0000U);
      };
      for (const int shift : {0, 16}) sum = simd::multiply_add(half(a, shift), half(b, shift), sum);
    } else {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    }
  }

  template <int Vectors, bool Emulated>
  static void on_vectors(const Block& block) {
    for (std::int64_t top = 0; top < side; top += 8) {
      const auto place = [&](int i) { return block.sums.from(top + i / Vectors, i % Vectors * 16).data; };
      std::array<Vector<float>, 8 * Vectors> sums;
#pragma GCC unroll 16
      for (int i = 0; i < 8 * Vectors; ++i) sums[i] = block.add ? simd::load(place(i)) : Vector<float>{};
      for (std::int64_t word = 0; word < block.words; ++word) {
#pragma GCC unroll 16
        for (int i = 0; i < 8 * Vectors; ++i) {
          add_pairs<Emulated>(sums[i], _mm512_set1_ps(block.strip[(top + i / Vectors) * strip_pitch + word]),
                              simd::load(block.panel + word * side + i % Vectors * 16));
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < 8 * Vectors; ++i) simd::store(place(i), sums[i]);
    }
  }

  Bf16Units units_;
};

}  // namespace lamina::detail::cpu::pairs
