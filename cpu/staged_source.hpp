#pragma once

// How the kernels for bf16 copy a convolution's source, so that the column matrix's rows lie evenly apart.
// The target's lines are laid end to end, with spare rows between them where the taps reach into the padding.
// A plane is the source's lines for one line of taps, whose rows then overlap, or else for a single tap.

#include <algorithm>

#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

class StagedSource {
 public:
  /// The terms that the units take at a time, and the most of those steps between two visits to the sums.
  static constexpr std::int64_t step = 32, most_steps = 24;
  /// So many elements stay in the first-level cache.
  static constexpr std::int64_t capacity = 14 << 10;

  /// Some channels of a plane. Its `terms` are the filter's, and start at `padded` if each plane's are whole
  /// steps.
  struct Segment {
    std::int64_t plane;
    Range channels, terms;
    std::int64_t padded;
  };

  /// The source is the input, or `backward` the output. Then the taps along the width count from the last.
  StagedSource(const Im2colLayout& layout, bool backward);

  /// With the spare ones.
  std::int64_t rows() const { return lines_ * line_rows_; }
  /// The target's pixels among those.
  Range pixels_of(Range rows) const {
    const auto before = [&](std::int64_t row) {
      return row / line_rows_ * width_ + std::min(row % line_rows_, width_);
    };
    return {before(rows.first), before(rows.end()) - before(rows.first)};
  }
  /// Calls `visit(rows, first pixel)` for each line's part of those. Rows count from the first.
  void each_line(Range rows, auto visit) const {
    for (std::int64_t line = rows.first / line_rows_; line * line_rows_ < rows.end(); ++line) {
      const std::int64_t first = std::max(rows.first, line * line_rows_),
                         end = std::min(rows.end(), line * line_rows_ + width_);
      if (first < end) visit(Range{first - rows.first, end - first}, first - line * (line_rows_ - width_));
    }
  }

  /// The positions in a plane that `rows` read. Each holds a pixel, and they are `pitch` elements apart.
  Range positions_of(Range rows) const { return {rows.first * stride_, (rows.count - 1) * stride_ + reach_}; }
  std::int64_t pitch() const { return pitch_; }
  std::int64_t stride() const { return stride_; }
  std::int64_t taps() const { return taps_; }
  /// The elements of a segment of 32 rows.
  std::int64_t segment_size() const { return round_up(positions_of({0, step}).count * pitch_, step); }

  std::int64_t segments() const { return planes_ * pieces_; }
  std::int64_t plane_terms() const { return taps_ * channels_; }
  std::int64_t padded_terms() const { return planes_ * round_up(plane_terms(), step); }
  /// The share of the multiplications that the result needs.
  double useful() const {
    return static_cast<double>(plane_terms() * width_) /
           static_cast<double>(round_up(plane_terms(), step) * line_rows_);
  }

  /// A stretch is the segments that fit the capacity together.
  std::int64_t stretches() const { return stretches_; }
  Range stretch(std::int64_t number) const { return Range::piece(number, stretches_, segments()); }
  Segment segment(std::int64_t number) const {
    const std::int64_t plane = number / pieces_;
    const Range own = Range::piece(number % pieces_, pieces_, channels_, step);
    return {plane,
            own,
            {plane * plane_terms() + own.first, taps_ * own.count},
            plane * round_up(plane_terms(), step) + own.first};
  }
  Range padded_terms_of(Range segments) const {
    const Segment first = segment(segments.first), last = segment(segments.end() - 1);
    return {first.padded, last.padded + round_up(last.terms.count, step) - first.padded};
  }

  /// Calls `visit(place, offset in the source or -1 for zeros, count)` for a segment's runs of elements, in
  /// order.
  [[gnu::always_inline]] void each_run(const Segment& segment, Range positions, auto visit) const {
    const std::int64_t length = line_rows_ * stride_, shift = segment.plane % shifts_ * dilation_ - left_;
    const std::int64_t* const starts = &line_starts_[segment.plane / shifts_ * sample_lines_];
    std::int64_t line = positions.first / length, sample = line / sample_lines_,
                 within = line % sample_lines_;
    for (std::int64_t done = 0, x = positions.first % length; done < positions.count; ++line, x = 0) {
      const std::int64_t end = std::min(length, x + positions.count - done);
      const std::int64_t start = line < lines_ ? starts[within] : -1,
                         first = sample * sample_size_ + start + segment.channels.first;
      for (std::int64_t count = 0; x < end; x += count, done += count) {
        const std::int64_t at = x * skip_ + shift;
        const bool is_pixel = start >= 0 && at >= 0 && at < extent_ && (spacing_ == 1 || at % spacing_ == 0);
        count = taps_ == 1 ? 1
                           : std::min(end - x, start < 0 || at >= extent_ ? length
                                               : at < 0                   ? -at
                                               : spacing_ > 1             ? 1
                                                                          : extent_ - at);
        visit(done * pitch_, is_pixel ? first + (spacing_ == 1 ? at : at / spacing_) * channels_ : -1,
              count * segment.channels.count);
      }
      if (++within == sample_lines_) within = 0, ++sample;
    }
  }

 private:
  std::int64_t channels_, sample_size_;
  /// The target's lines in all and in a sample, and the pixels and the rows of each.
  std::int64_t lines_, sample_lines_, width_, line_rows_;
  /// Position x of a line's plane is x * `skip_` + its tap * `dilation_` - `left_` in the source's line,
  /// whose pixels are `spacing_` apart and end at `extent_`.
  std::int64_t skip_, dilation_, left_, spacing_, extent_;
  /// A row starts `stride_` positions after the last, has `taps_` of them, and reads `reach_` to fill its
  /// steps.
  std::int64_t stride_ = 1, taps_ = 1, reach_ = 1, pitch_ = 0;
  /// The planes for a line of taps and in all, and the segments of each.
  std::int64_t shifts_ = 1, planes_ = 1, pieces_ = 1, stretches_ = 1;
  /// For each line of taps and each of a sample's target, the offset of the source's line, or -1.
  std::vector<std::int64_t> line_starts_;
};

}  // namespace lamina::detail::cpu
