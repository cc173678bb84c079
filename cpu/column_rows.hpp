#pragma once

// Where the rows of a convolution's column matrix lie in its source, for kernels that copy them. Taps that
// are neighbours along the width mostly read neighbouring pixels, which are then one run.

#include <algorithm>

#include "cpu/windows.hpp"

namespace lamina::detail::cpu {

class ColumnRows {
 public:
  /// The source is the input, or `backward` the output. Then the taps along the width count from the last.
  ColumnRows(const Im2colLayout& layout, bool backward);

  /// Calls `visit(row, term, offset in the source or -1 for zeros, count)` for the runs of a block, in order.
  /// The first two count from the block's corner.
  template <class Visit>
  [[gnu::always_inline]] void each_run(Range rows, Range terms, Visit visit) const {
    const std::int64_t width = std::ssize(first_runs_) - 1, line_terms = line_terms_;
    const std::int64_t first_line = terms.first / line_terms, last_line = (terms.end() - 1) / line_terms;
    std::int64_t sample = rows.first / width / lines_, line = rows.first / width % lines_,
                 x = rows.first % width;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      const std::span<const Run> runs(&runs_[first_runs_[x]], first_runs_[x + 1] - first_runs_[x]);
      for (std::int64_t tap = first_line; tap <= last_line; ++tap) {
        const std::int64_t start = line_starts_[line * tap_lines_ + tap];
        for (const Run& run : runs) {
          const std::int64_t term = tap * line_terms + run.term - terms.first,
                             first = std::max<std::int64_t>(term, 0);
          const std::int64_t count = std::min(term + run.count, terms.count) - first;
          const std::int64_t offset = sample * sample_size_ + start + run.source + first - term;
          if (count > 0) visit(row, first, (start | run.source) < 0 ? -1 : offset, count);
        }
      }
      if (++x < width) continue;
      x = 0;
      if (++line == lines_) line = 0, ++sample;
    }
  }

 private:
  struct Run {
    std::int64_t term, source, count;
  };

  /// Lines of the target in a sample, lines of taps in the filter, and the terms in each of those.
  std::int64_t lines_, tap_lines_, line_terms_, sample_size_;
  /// For each line of the target and each of taps, the offset of the source's line, or -1.
  std::vector<std::int64_t> line_starts_;
  /// For each position along the width, where its runs start; and then their end.
  std::vector<std::size_t> first_runs_;
  std::vector<Run> runs_;
};

}  // namespace lamina::detail::cpu
