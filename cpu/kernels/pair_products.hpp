#pragma once

// The three passes on pairs of bf16. They copy the source a little at a time, as `StagedSource` lays it out.

#include <numeric>

#include "cpu/kernels/pairs.hpp"
#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu::pairs {

/// A task whose operands are halves. The first is the source of its column matrix.
struct BoundPairs : Bound<float> {
  using Bound<float>::Bound;

  const Half* source_halves() const { return reinterpret_cast<const Half*>(source); }
  const Half* other_halves() const { return reinterpret_cast<const Half*>(other); }
  /// It may write a vector past the end.
  void stage(Half* to, const StagedSource& staged, const StagedSource::Segment& segment,
             Range positions) const {
    const auto* const halves = source_halves();
    staged.each_run(segment, positions, [=](std::int64_t place, std::int64_t offset, std::int64_t count) {
      copy_halves(to + place, halves, offset, count);
    });
  }
};

inline StagedSource staged_source(const Contraction& op) {
  return {as_one_line(op.layout), op.result == Role::input};
}

/// Of the multiplications. A data gradient also multiplies the zeros that its stride puts between the pixels.
inline double useful_share(const Contraction& op) {
  const Im2colLayout& layout = op.layout;
  const bool backward = op.result == Role::input;
  const double strides =
      backward ? 1.0 * layout.depth.stride * layout.height.stride * layout.width.stride : 1;
  return staged_source(op).useful() * std::min(backward ? layout.channels : layout.filters, 16) / 16 /
         strides;
}

/// The rows and the columns of a block of sums. The larger fill half of the second-level cache. Many threads
/// need smaller ones to finish together.
inline std::int64_t most_sums(std::int64_t threads) { return threads > 4 ? 256 : 512; }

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
        staged_(staged_source(op)),
        backward_(op.result == Role::input),
        units_(units),
        threads_(threads),
        from_(backward_ ? layout_.filters : layout_.channels),
        to_(backward_ ? layout_.channels : layout_.filters),
        pixels_(backward_ ? layout_.input_pixels() : layout_.rows()),
        bands_(divide_up(to_, most_sums(threads))) {
    const std::int64_t most = most_sums(threads),
                       rows = filter_leaves_cache() ? most
                                                    : std::clamp(buffer_elements * bands_ / to_, side, most);
    chunks_ = divide_up(staged_.rows(), rows);
    bands_ = std::max(bands_, std::min(divide_up(threads, chunks_), to_ / 64));
    chunks_ =
        std::min(round_up(chunks_, threads / std::gcd(threads, bands_)), divide_up(staged_.rows(), side));
    items_ = std::min(chunks_ * bands_, 4 * threads);
  }

  ContractionKernel kernel() const {
    return with_halves(
        {{"bf16 conv", {}, banded_epilogue(items_, to_, bands_), bytes_of<float>(panels() * panel_size())}});
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundPairs(task, addresses, backward_ ? 1 : 0)] {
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
  std::int64_t panel_size() const { return staged_.padded_terms() / 2 * side; }
  Range rows_of(std::int64_t block) const {
    return Range::piece(block % chunks_, chunks_, staged_.rows(), side);
  }
  float* packed(const BoundPairs& bound, std::int64_t column, std::int64_t term) const {
    return bound.packed + column / side * panel_size() + term / 2 * side;
  }

  /// Forward, a column's terms follow each other in the filter.
  void pack_along(const BoundPairs& bound, Range columns) const {
    constexpr std::int64_t pitch = (StagedSource::most_steps + 1) * side / 2;
    const Matrix<float> stage{workspace<float>(side * pitch), pitch};
    for (std::int64_t left = columns.first; left < columns.end(); left += side) {
      for (std::int64_t number = 0; number < staged_.segments(); ++number) {
        const auto [plane, channels, terms, padded] = staged_.segment(number);
        for (std::int64_t row = 0; row < std::min(side, to_ - left); ++row)
          copy_halves(halves_at(stage.from(row, 0).data), bound.other_halves(),
                      (left + row) * depth() + terms.first, terms.count);
        transpose<float>({packed(bound, left, padded), side}, stage, side, round_up(terms.count, side) / 2);
      }
    }
  }

  /// Backward, a term's columns do.
  void pack_across(const BoundPairs& bound, Range columns) const {
    const std::int64_t each = staged_.plane_terms(), width = layout_.width.kernel;
    const auto offset = [&](std::int64_t padded) {
      const std::int64_t within = padded % round_up(each, side),
                         term = padded / round_up(each, side) * each + within;
      const std::int64_t tap = term / from_ / width * width + width - 1 - term / from_ % width;
      return within < each ? (term % from_ * layout_.taps() + tap) * to_ : -to_;
    };
    for (std::int64_t term = 0; term < staged_.padded_terms(); term += 2) {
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
    constexpr std::int64_t strip_size = StagedSource::capacity / 2 + side;
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Range rows = rows_of(at), pixels = staged_.pixels_of(rows),
                  band = Range::piece(at / chunks_, bands_, to_, side);
      const std::int64_t pitch = sums_pitch(band.count, bands_), size = round_up(rows.count, side) * pitch;
      float* const strip = workspace<float>(strip_size + 2 * size);
      const Matrix<float> sums{strip + strip_size, pitch};
      for (std::int64_t number = 0; number < staged_.stretches(); ++number)
        add_stretch(bound, multiply, halves_at(strip), sums, number, rows, band,
                    wanted_after(bound, number, at, pixels, band));
      staged_.each_line(rows, [&](Range line, std::int64_t pixel) {
        if (line.first != pixel - pixels.first)
          copy(sums.from(pixel - pixels.first, 0), sums.from(line.first, 0), line.count, pitch, false);
      });
      if (pixels.count > 0) bound.hand_on(program, sums, sums.data + size, pixels, band, to_);
    }
    if (program) program->finish(item, 0, to_);
  }

  void add_stretch(const BoundPairs& bound, const Multiplier<>& multiply, Half* strip, Matrix<float> sums,
                   std::int64_t number, Range rows, Range band, Prefetcher later) const {
    const Range stretch = staged_.stretch(number);
    std::array<StagedSource::Segment, StagedSource::most_steps> segments;
    std::array<std::int64_t, StagedSource::most_steps> steps;
    std::size_t count = 0;
    for (std::int64_t i = 0; i < stretch.count; ++i) {
      segments[i] = staged_.segment(stretch.first + i);
      for (std::int64_t term = 0; term < segments[i].terms.count; term += side)
        steps[count++] = i * staged_.segment_size() + term;
    }
    for (std::int64_t top = 0; top < rows.count; top += side) {
      const Range own{rows.first + top, std::min(side, rows.count - top)};
      for (std::int64_t i = 0; i < stretch.count; ++i)
        bound.stage(strip + i * staged_.segment_size(), staged_, segments[i], staged_.positions_of(own));
      for (std::int64_t left = 0; left < band.count; left += side) {
        multiply({strip, staged_.stride() * staged_.pitch(), own.count, {steps.data(), count}},
                 {packed(bound, band.first + left, segments[0].padded), side}, sums.from(top, left),
                 band.count - left, number > 0, later);
      }
    }
  }

  /// What is needed after stretch `number` of block `at`.
  Prefetcher wanted_after(const BoundPairs& bound, std::int64_t number, std::int64_t at, Range rows,
                          Range band) const {
    Prefetcher wanted;
    const bool is_last = number + 1 == staged_.stretches();
    const Range stretch = staged_.stretch(is_last ? 0 : number + 1), terms = staged_.padded_terms_of(stretch);
    const Range next = is_last ? staged_.pixels_of(rows_of(at + 1)) : rows;
    if (layout_.pointwise()) {
      wanted.add(bound.source, sizeof(Half), from_, next, staged_.segment(stretch.first).channels);
    } else if (is_last) {
      wanted.add(bound.source, sizeof(Half), from_,
                 source_of(next, pixels_, backward_ ? layout_.rows() : layout_.input_pixels()), {0, from_});
    }
    if (filter_leaves_cache()) {
      wanted.add(bound.packed, sizeof(float), panel_size(), {band.first / side, divide_up(band.count, side)},
                 {terms.first / 2 * side, terms.count / 2 * side});
    }
    if (is_last) bound.prefetch(wanted, to_, rows, band);
    return wanted;
  }

  Im2colLayout layout_;
  StagedSource staged_;
  bool backward_;
  Bf16Units units_;
  std::int64_t threads_;
  /// The channels of the source and of the target, and the target's pixels.
  std::int64_t from_, to_, pixels_;
  std::int64_t bands_, chunks_ = 1, items_ = 1;
};

/// The weight gradient's terms are rows. A block is a chunk of filters by a stretch of the column matrix,
/// over a split of the rows. A group's first half is paired with its second, so that a tap can shift the
/// words.
class Wgrad {
 public:
  Wgrad(const Contraction& op, std::int64_t threads, Bf16Units units)
      : layout_(op.layout),
        staged_(staged_source(op)),
        units_(units),
        bands_(staged_.stretches()),
        chunks_(divide_up(layout_.filters, most_sums(threads))),
        splits_(bands_ * chunks_ >= 2 * threads
                    ? 1
                    : std::clamp<std::int64_t>(layout_.rows() / 1024, 1, threads)),
        word_pitch_(staged_.taps() > 1 && layout_.channels % side != 0 ? layout_.channels : side),
        panel_size_(round_up(staged_.positions_of({0, most_words}).count * word_pitch_, side) + side) {
    chunks_ = std::min(round_up(chunks_, threads / std::gcd(threads, bands_ * splits_)),
                       std::max(chunks_, layout_.filters / std::int64_t{128}));
  }

  ContractionKernel kernel() const {
    const bool fuses = splits_ * layout_.taps() == 1 && layout_.channels >= 64;
    return with_halves(
        {.config = {"bf16 conv", {}, fuses ? std::optional(Epilogue{}) : std::nullopt}, .splits = splits_});
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundPairs(task, addresses, 0)] {
      parallel_for(splits_ * chunks_ * bands_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  /// A strip of so many stays in the first-level cache.
  static constexpr std::int64_t most_words = 192, strip_pitch = most_words + 16;
  /// The two halves of a group pass through so many floats each.
  static constexpr std::int64_t stage_size = most_words * side / 2;

  /// A segment's channels are cut into panels of 32, unless its steps straddle taps.
  std::int64_t panels_of(const StagedSource::Segment& segment) const {
    return divide_up(segment.channels.count, word_pitch_);
  }

  void run(const BoundPairs& bound, std::int64_t item) const {
    const std::int64_t split = item / bands_ / chunks_;
    const Range all = Range::piece(split, splits_, staged_.rows(), side);
    const Range filters = Range::piece(item / bands_ % chunks_, chunks_, layout_.filters, side);
    const Range stretch = staged_.stretch(item % bands_);
    const StagedSource::Segment leading = staged_.segment(stretch.first);
    const std::int64_t columns = round_up(leading.terms.count, side),
                       segment_size = panels_of(leading) * panel_size_;
    const std::int64_t pitch = sums_pitch(stretch.count * columns, 2),
                       size = round_up(filters.count, side) * pitch;
    float* const strip =
        workspace<float>(side * strip_pitch + 2 * stage_size + stretch.count * segment_size + 2 * size);
    float *const stage = strip + side * strip_pitch, *const panels = stage + 2 * stage_size;
    const Matrix<float> sums{panels + stretch.count * segment_size, pitch};
    const Range rows{split * layout_.filters + filters.first, filters.count};

    const Multiplier multiply(units_);
    for (std::int64_t first = all.first; first < all.end(); first += 2 * most_words) {
      const Range group{first, std::min(2 * most_words, all.end() - first)};
      const Range next = staged_.pixels_of({group.end(), std::min(2 * most_words, all.end() - group.end())});
      const std::int64_t words = round_up(group.count, side) / 2;
      for (std::int64_t i = 0; i < stretch.count; ++i)
        pack_segment(bound, stage, panels + i * segment_size, staged_.segment(stretch.first + i),
                     {first, words});
      Prefetcher later;
      later.add(bound.other, sizeof(Half), layout_.filters, next, filters);
      later.add(bound.source, sizeof(Half), layout_.channels,
                source_of(next, layout_.rows(), layout_.input_pixels()), leading.channels);
      if (group.end() == all.end()) bound.prefetch(later, layout_.columns(), rows, leading.terms);
      for (std::int64_t top = 0; top < filters.count; top += side) {
        const Range own{filters.first + top, std::min(side, filters.count - top)};
        transpose_upstream(bound, stage, strip, group, own);
        const Strip upstream{halves_at(strip), 2 * strip_pitch, own.count,
                             std::span(dense_steps).first(words / 16)};
        for (std::int64_t i = 0; i < stretch.count; ++i) {
          for (std::int64_t left = 0, count = panels_of(leading); left < columns; left += side) {
            const float* const panel =
                panels + i * segment_size + left / side % count * panel_size_ + left / side / count * side;
            multiply(upstream, {panel, staged_.stride() * word_pitch_}, sums.from(top, i * columns + left),
                     leading.terms.count - left, first > all.first, later);
          }
        }
      }
    }
    const auto program = bound.start_program();
    for (std::int64_t i = 0; i < stretch.count; ++i)
      bound.hand_on(program, sums.from(0, i * columns), sums.data + size, rows,
                    staged_.segment(stretch.first + i).terms, layout_.columns());
  }

  /// Each of the `rows` is paired with the one that many further on.
  void pack_segment(const BoundPairs& bound, float* stage, float* panels,
                    const StagedSource::Segment& segment, Range rows) const {
    const Range all = staged_.positions_of(rows);
    const std::int64_t pitch = staged_.pitch(), most = (2 * stage_size - side) / pitch;
    Half *const one = halves_at(stage), *const other = halves_at(stage + stage_size);
    for (std::int64_t done = 0; done < all.count; done += most) {
      const std::int64_t count = std::min(most, all.count - done);
      bound.stage(one, staged_, segment, {all.first + done, count});
      bound.stage(other, staged_, segment, {all.first + rows.count * staged_.stride() + done, count});
      for (std::int64_t panel = 0; panel < panels_of(segment); ++panel) {
        float* const to = panels + panel * panel_size_ + done * word_pitch_;
        for (std::int64_t at = 0, from = panel * side; at < count * word_pitch_;
             at += side, from += word_pitch_ == side ? pitch : side)
          interleave(to + at, _mm512_loadu_si512(one + from), _mm512_loadu_si512(other + from));
      }
    }
  }

  /// A strip of the output's gradient, with zeros for the spare rows.
  void transpose_upstream(const BoundPairs& bound, float* stage, float* strip, Range rows,
                          Range filters) const {
    std::array<std::int64_t, 2 * most_words> offsets;
    offsets.fill(-1);
    staged_.each_line(rows, [&](Range line, std::int64_t pixel) {
      for (std::int64_t i = 0; i < line.count; ++i)
        offsets[line.first + i] = (pixel + i) * layout_.filters + filters.first;
    });
    const std::int64_t words = round_up(rows.count, side) / 2;
    for (std::int64_t word = 0; word < words; ++word) {
      interleave(stage + word * side, load_halves(bound.other_halves(), offsets[word], filters.count),
                 load_halves(bound.other_halves(), offsets[words + word], filters.count));
    }
    transpose<float>({strip, strip_pitch}, {stage, side}, words, round_up(filters.count, 16));
  }

  Im2colLayout layout_;
  StagedSource staged_;
  Bf16Units units_;
  /// Pieces of the column matrix's columns, of the filters, and of the pixels.
  std::int64_t bands_, chunks_, splits_;
  /// The words of a position in a panel, and of a whole panel.
  std::int64_t word_pitch_, panel_size_;
};

}  // namespace lamina::detail::cpu::pairs
