#pragma once

// Products of bf16 on AMX or AVX-512 BF16. Both take two terms as one word, which is moved as a float. The
// left operand is a strip of up to 32 rows, and the right a panel with a row of 32 words for each pair of
// terms.

#include <immintrin.h>

#include "cpu/bf16_units.hpp"
#include "cpu/kernels/panels.hpp"
#include "cpu/staged_source.hpp"

namespace lamina::detail::cpu::pairs {

using Half = std::uint16_t;
/// A strip's rows and a panel's columns, and the terms that a vector holds.
inline constexpr std::int64_t side = StagedSource::step;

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
  std::int64_t at = 0;
  for (; offset >= 0 && at + side <= count; at += side)
    _mm512_storeu_si512(to + at, _mm512_loadu_si512(source + offset + at));
  for (; at < count; at += side)
    _mm512_storeu_si512(to + at, load_halves(source, offset < 0 ? -1 : offset + at, count - at));
}
/// A panel's row, from the rows of two terms.
[[gnu::always_inline]] inline void interleave(float* to, __m512i first, __m512i second) {
  const __m512i low = _mm512_unpacklo_epi16(first, second), high = _mm512_unpackhi_epi16(first, second);
  _mm512_storeu_si512(to, _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), high));
  _mm512_storeu_si512(to + 16,
                      _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), high));
}

/// Rows that are `pitch` halves apart, and where in them each step of 32 terms starts.
struct Strip {
  const Half* data;
  std::int64_t pitch, rows;
  std::span<const std::int64_t> steps;
};

/// The `steps` of a strip whose terms follow each other.
inline constexpr auto dense_steps = [] {
  std::array<std::int64_t, StagedSource::most_steps> steps{};
  for (std::int64_t at = 0; std::int64_t& step : steps) step = side * at++;
  return steps;
}();

/// This thread's use of the units. With `Bytes` a word holds four, unsigned in the strip and signed in the
/// panel, and the sums are integers. That needs AMX or VNNI.
template <bool Bytes = false>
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

  /// Sets the strip's rows of `sums`, or adds to them, in blocks of 16 by 16.
  void operator()(const Strip& strip, Matrix<const float> panel, Matrix<float> sums, std::int64_t columns,
                  bool add, Prefetcher& prefetcher) const {
    const Block block{strip, panel, sums, add};
    std::array<Line, lines_each * StagedSource::most_steps> lines;
    const std::span<const Line> wanted(lines.data(),
                                       prefetcher.take(lines_each * std::ssize(strip.steps), lines.data()));
    const bool is_wide = columns > 16;
    if (units_ == Bf16Units::amx) {
      const auto run = strip.rows > 16 ? (is_wide ? on_tiles<true, true> : on_tiles<true, false>)
                                       : (is_wide ? on_tiles<false, true> : on_tiles<false, false>);
      return run(block, wanted);
    }
    for (const Line line : wanted) __builtin_prefetch(line, 0, 2);
    const auto run = units_ == Bf16Units::avx512 ? (is_wide ? on_vectors<2, false> : on_vectors<1, false>)
                                                 : (is_wide ? on_vectors<2, true> : on_vectors<1, true>);
    run(block);
  }

 private:
  /// Prefetched in each step. A strip of bytes is read only once.
  static constexpr std::int64_t lines_each = Bytes ? side : 5;

  struct Block {
    Strip strip;
    Matrix<const float> panel;
    Matrix<float> sums;
    bool add;
  };

  template <int Tile, bool Streams = false, class T>
  static void load_tile(const T* from, std::int64_t pitch) {
    if constexpr (Streams) {
      asm volatile("tileloaddt1 (%0,%1,%c3), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Tile), "i"(sizeof(T))
                   : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,%c3), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(Tile), "i"(sizeof(T))
                   : "memory");
    }
  }
  /// Tiles 0 to 3 are the block's quarters, 4 and 5 hold the strip's halves, and 6 and 7 the panel's.
  template <int Tile>
  static void multiply_tile() {
    if constexpr (Bytes) {
      asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + Tile % 2), "i"(4 + Tile / 2), "i"(Tile));
    } else {
      asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + Tile % 2), "i"(4 + Tile / 2),
                   "i"(Tile));
    }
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

  template <bool Tall, bool Wide>
  static void on_tiles(const Block block, std::span<const Line> wanted) {
    const Strip& strip = block.strip;
    start_tile<0>(block);
    if (Wide) start_tile<1>(block);
    if (Tall) start_tile<2>(block);
    if (Tall && Wide) start_tile<3>(block);
    for (Matrix<const float> panel = block.panel; const std::int64_t step : strip.steps) {
      load_tile<4>(strip.data + step, strip.pitch), load_tile<6, Wide>(panel.data, panel.pitch),
          multiply_tile<0>();
      if (Wide) load_tile<7, true>(panel.data + 16, panel.pitch), multiply_tile<1>();
      if (Tall) load_tile<5>(strip.data + 16 * strip.pitch + step, strip.pitch), multiply_tile<2>();
      if (Tall && Wide) multiply_tile<3>();
      panel = panel.from(16, 0);
      const std::size_t count = std::min<std::size_t>(lines_each, wanted.size());
      for (const Line line : wanted.first(count)) __builtin_prefetch(line, 0, 2);
      wanted = wanted.subspan(count);
    }
    store_tile<0>(block);
    if (Wide) store_tile<1>(block);
    if (Tall) store_tile<2>(block);
    if (Tall && Wide) store_tile<3>(block);
  }

  template <bool Emulated>
  [[gnu::always_inline]] static void add_pairs(Vector<float>& sum, Vector<float> a, Vector<float> b) {
    if constexpr (Bytes) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else if constexpr (Emulated) {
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
    constexpr int rows = 16 / Vectors;
    const auto [strip, pitch, count, steps] = block.strip;
    for (std::int64_t top = 0; top < count; top += rows) {
      const auto place = [&](int i) { return block.sums.from(top + i / Vectors, i % Vectors * 16).data; };
      std::array<Vector<float>, 16> sums;
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) sums[i] = block.add ? simd::load(place(i)) : Vector<float>{};
      for (Matrix<const float> panel = block.panel; const std::int64_t step : steps) {
        const Half* const first = strip + top * pitch + step;
        for (const Half* terms = first; terms != first + side; terms += 2, panel = panel.from(1, 0)) {
#pragma GCC unroll 16
          for (int i = 0; i < 16; ++i) {
            float word = 0;
            std::memcpy(&word, terms + i / Vectors * pitch, sizeof word);
            add_pairs<Emulated>(sums[i], _mm512_set1_ps(word), simd::load(panel.data + i % Vectors * 16));
          }
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) simd::store(place(i), sums[i]);
    }
  }

  Bf16Units units_;
};

}  // namespace lamina::detail::cpu::pairs
