#pragma once

// The three passes on pairs of bf16. The units want dense operands, so the column matrix is copied, but only
// a strip or a band at a time.

#include <numeric>

#include "cpu/column_rows.hpp"
#include "cpu/kernels/pairs.hpp"
#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu::pairs {

/// A task whose operands are halves. The first is the source of its column matrix.
struct BoundPairs : Bound<float> {
  BoundPairs(const Task& task, std::span<std::byte* const> addresses, const Im2colLayout& layout,
             bool backward)
      : Bound<float>(task, addresses, backward ? 1 : 0), columns(layout, backward) {}

  const Half* other_halves() const { return reinterpret_cast<const Half*>(other); }
  /// Copies a block of the column matrix to a strip.
  void gather(float* strip, Range rows, Range terms) const {
    const auto* const halves = reinterpret_cast<const Half*>(source);
    columns.each_run(rows, terms,
                     [=](std::int64_t row, std::int64_t term, std::int64_t offset, std::int64_t count) {
                       copy_halves(halves_at(strip + row * strip_pitch) + term, halves, offset, count);
                     });
    for (std::int64_t row = 0; row < rows.count && terms.count % side != 0; ++row)
      copy_halves(halves_at(strip + row * strip_pitch) + terms.count, halves, -1, 1);
  }

  ColumnRows columns;
};

/// Sums that fill half of the second-level cache are about so many rows and columns.
inline constexpr std::int64_t most_sums = 512;

inline ContractionKernel with_halves(ContractionKernel kernel) {
  return kernel.operands = DType::bf16, kernel;
}
/// Rows that are whole kilobytes apart would evict each other.
inline std::int64_t sums_pitch(std::int64_t columns, std::int64_t bands) {
  return round_up(columns, 16) + (bands > 1 ? 16 : 0);
}

/// The forward pass and the data gradient. A block of the result is a chunk of pixels by a band of columns.
class Conv {
 public:
  Conv(const Contraction& op, std::int64_t threads, Bf16Units units)
      : layout_(op.layout),
        backward_(op.result == Role::input),
        units_(units),
        threads_(threads),
        from_(backward_ ? layout_.filters : layout_.channels),
        to_(backward_ ? layout_.channels : layout_.filters),
        pixels_(backward_ ? layout_.input_pixels() : layout_.rows()),
        bands_(divide_up(to_, most_sums)) {
    const std::int64_t rows =
        filter_leaves_cache() ? most_sums : std::clamp(buffer_elements * bands_ / to_, side, most_sums);
    chunks_ = divide_up(pixels_, rows);
    bands_ = std::max(bands_, std::min(divide_up(threads, chunks_), to_ / 64));
    chunks_ = std::min(round_up(chunks_, threads / std::gcd(threads, bands_)), divide_up(pixels_, side));
    items_ = std::min(chunks_ * bands_, 4 * threads);
  }

  ContractionKernel kernel() const {
    return with_halves(
        {{"bf16 conv", {}, banded_epilogue(items_, to_, bands_), bytes_of<float>(panels() * panel_size())}});
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundPairs(task, addresses, layout_, backward_)] {
      const std::int64_t packers = packers_for(panels(), depth() / 2, threads_);
      parallel_for(packers, [&](std::int64_t item) {
        const Range own = Range::piece(item, packers, to_, side);
        backward_ ? pack_across(bound, own) : pack_along(bound, own);
      });
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  std::int64_t depth() const { return from_ * layout_.taps(); }
  /// Only such a filter needs long chunks and prefetching.
  bool filter_leaves_cache() const { return depth() * to_ > 1 << 18; }
  std::int64_t panels() const { return divide_up(to_, side); }
  std::int64_t panel_size() const { return words_for(depth()) * side; }
  std::int64_t stretches() const { return divide_up(depth(), most_terms); }
  Range stretch(std::int64_t number) const { return Range::piece(number, stretches(), depth(), side); }
  float* packed(const BoundPairs& bound, std::int64_t column, std::int64_t term) const {
    return bound.packed + column / side * panel_size() + term / 2 * side;
  }

  /// Forward, a column's terms follow each other in the filter.
  void pack_along(const BoundPairs& bound, Range columns) const {
    const Matrix<float> stage{workspace<float>(side * strip_pitch), strip_pitch};
    for (std::int64_t left = columns.first; left < columns.end(); left += side) {
      for (std::int64_t number = 0; number < stretches(); ++number) {
        const Range terms = stretch(number);
        for (std::int64_t row = 0; row < std::min(side, to_ - left); ++row)
          copy_halves(halves_at(stage.from(row, 0).data), bound.other_halves(),
                      (left + row) * depth() + terms.first, terms.count);
        transpose<float>({packed(bound, left, terms.first), side}, stage, side, words_for(terms.count));
      }
    }
  }

  /// Backward, a term's columns do.
  void pack_across(const BoundPairs& bound, Range columns) const {
    const auto offset = [&, width = layout_.width.kernel](std::int64_t term) {
      const std::int64_t tap = term / from_ / width * width + width - 1 - term / from_ % width;
      return term < depth() ? (term % from_ * layout_.taps() + tap) * to_ : -to_;
    };
    for (std::int64_t term = 0; term < 2 * words_for(depth()); term += 2) {
      const std::int64_t first = offset(term), second = offset(term + 1);
      for (std::int64_t left = columns.first; left < columns.end(); left += side) {
        interleave(packed(bound, left, term), load_halves(bound.other_halves(), first + left, to_ - left),
                   load_halves(bound.other_halves(), second + left, to_ - left));
      }
    }
  }

  void run(const BoundPairs& bound, std::int64_t item) const {
    const auto program = bound.start_program();
    const Multiplier multiply(units_);
    const Range own = Range::piece(item, items_, chunks_ * bands_);
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Range rows = Range::piece(at % chunks_, chunks_, pixels_, side),
                  band = Range::piece(at / chunks_, bands_, to_, side);
      const std::int64_t pitch = sums_pitch(band.count, bands_), size = round_up(rows.count, side) * pitch;
      float* const strip = workspace<float>(side * strip_pitch + 2 * size);
      const Matrix<float> sums{strip + side * strip_pitch, pitch};
      for (std::int64_t number = 0; number < stretches(); ++number) {
        const Range terms = stretch(number);
        Prefetcher later = wanted_after(bound, number, at, rows, band);
        for (std::int64_t top = 0; top < rows.count; top += side) {
          bound.gather(strip, {rows.first + top, std::min(side, rows.count - top)}, terms);
          multiply(strip, packed(bound, band.first, terms.first), panel_size(), terms.count,
                   sums.from(top, 0), band.count, number > 0, later);
        }
      }
      bound.hand_on(program, sums, sums.data + size, rows, band, to_);
    }
    if (program) program->finish(item, 0, to_);
  }

  /// What is needed after stretch `number` of block `at`.
  Prefetcher wanted_after(const BoundPairs& bound, std::int64_t number, std::int64_t at, Range rows,
                          Range band) const {
    Prefetcher wanted;
    const bool is_last = number + 1 == stretches();
    const Range terms = stretch(is_last ? 0 : number + 1);
    const Range next = is_last ? Range::piece((at + 1) % chunks_, chunks_, pixels_, side) : rows;
    if (layout_.pointwise()) {
      wanted.add(bound.source, sizeof(Half), from_, next, terms);
    } else if (is_last) {
      wanted.add(bound.source, sizeof(Half), from_,
                 source_of(next, pixels_, backward_ ? layout_.rows() : layout_.input_pixels()), {0, from_});
    }
    if (filter_leaves_cache()) {
      wanted.add(bound.packed, sizeof(float), panel_size(), {band.first / side, divide_up(band.count, side)},
                 {terms.first / 2 * side, words_for(terms.count) * side});
    }
    if (is_last) bound.prefetch(wanted, to_, rows, band);
    return wanted;
  }

  Im2colLayout layout_;
  bool backward_;
  Bf16Units units_;
  std::int64_t threads_;
  /// The channels of the source and of the target, and the target's pixels.
  std::int64_t from_, to_, pixels_;
  std::int64_t bands_, chunks_ = 1, items_ = 1;
};

/// The weight gradient's terms are pixels. A block is a chunk of filters by a band of the column matrix, over
/// a split of the pixels.
class Wgrad {
 public:
  Wgrad(const Contraction& op, std::int64_t threads, Bf16Units units)
      : layout_(op.layout),
        units_(units),
        bands_(divide_up(layout_.columns(), most_terms)),
        chunks_(divide_up(layout_.filters, most_sums)),
        splits_(bands_ * chunks_ >= 2 * threads
                    ? 1
                    : std::clamp<std::int64_t>(layout_.rows() / 1024, 1, threads)) {
    chunks_ = std::min(round_up(chunks_, threads / std::gcd(threads, bands_ * splits_)),
                       std::max(chunks_, layout_.filters / std::int64_t{128}));
  }

  ContractionKernel kernel() const {
    const bool fuses = splits_ * layout_.taps() == 1 && layout_.channels >= 64;
    return with_halves(
        {.config = {"bf16 conv", {}, fuses ? std::optional(Epilogue{}) : std::nullopt}, .splits = splits_});
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundPairs(task, addresses, layout_, false)] {
      parallel_for(splits_ * chunks_ * bands_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  static constexpr std::int64_t panel_size = most_terms / 2 * side;

  void run(const BoundPairs& bound, std::int64_t item) const {
    const std::int64_t split = item / bands_ / chunks_;
    const Range all = Range::piece(split, splits_, layout_.rows(), side);
    const Range filters = Range::piece(item / bands_ % chunks_, chunks_, layout_.filters, side);
    const Range band = Range::piece(item % bands_, bands_, layout_.columns(), side);
    const std::int64_t pitch = sums_pitch(band.count, bands_), size = round_up(filters.count, side) * pitch;
    // The first panel serves to transpose the output's gradient.
    const std::int64_t packed = (1 + divide_up(band.count, side)) * panel_size;
    float* const strip = workspace<float>(side * strip_pitch + packed + 2 * size);
    float* const panels = strip + side * strip_pitch;
    const Matrix<float> sums{panels + packed, pitch};
    const Range rows{split * layout_.filters + filters.first, filters.count};

    const Multiplier multiply(units_);
    for (std::int64_t first = all.first; first < all.end(); first += most_terms) {
      const Range pixels{first, std::min(most_terms, all.end() - first)},
          next{pixels.end(), std::min(most_terms, all.end() - pixels.end())};
      pack_band(bound, strip, panels + panel_size, pixels, band);
      Prefetcher later;
      later.add(bound.other, sizeof(Half), layout_.filters, next, filters);
      later.add(bound.source, sizeof(Half), layout_.channels,
                source_of(next, layout_.rows(), layout_.input_pixels()),
                layout_.pointwise() ? band : Range{0, layout_.channels});
      if (next.count == 0) bound.prefetch(later, layout_.columns(), rows, band);
      for (std::int64_t top = 0; top < filters.count; top += side) {
        const auto upstream = [&](std::int64_t pixel) {
          const std::int64_t offset = (first + pixel) * layout_.filters + filters.first + top;
          return load_halves(bound.other_halves(), pixel < pixels.count ? offset : -1, filters.count - top);
        };
        for (std::int64_t word = 0; word < words_for(pixels.count); ++word)
          interleave(panels + word * side, upstream(2 * word), upstream(2 * word + 1));
        transpose<float>({strip, strip_pitch}, {panels, side}, words_for(pixels.count),
                         std::min(side, round_up(filters.count - top, 16)));
        multiply(strip, panels + panel_size, panel_size, pixels.count, sums.from(top, 0), band.count,
                 first > all.first, later);
      }
    }
    const auto program = bound.start_program();
    bound.hand_on(program, sums, sums.data + size, rows, band, layout_.columns());
  }

  static void pack_band(const BoundPairs& bound, float* strip, float* panels, Range pixels, Range band) {
    for (std::int64_t top = 0; top < pixels.count; top += side) {
      const std::int64_t count = std::min(side, pixels.count - top);
      bound.gather(strip, {pixels.first + top, count}, band);
      std::fill(strip + count * strip_pitch, strip + side * strip_pitch, 0.0F);
      for (std::int64_t left = 0; left < band.count; left += side) {
        const auto row = [&](std::int64_t at) {
          return _mm512_loadu_si512(halves_at(strip + at * strip_pitch) + left);
        };
        for (std::int64_t at = 0; at < side; at += 2)
          interleave(panels + left / side * panel_size + (top + at) / 2 * side, row(at), row(at + 1));
      }
    }
  }

  Im2colLayout layout_;
  Bf16Units units_;
  /// Pieces of the column matrix's columns, of the filters, and of the pixels.
  std::int64_t bands_, chunks_, splits_;
};

}  // namespace lamina::detail::cpu::pairs
