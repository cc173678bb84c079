#pragma once

#include "cpu/kernels/pair_products.hpp"

namespace lamina::detail::cpu::pairs {

/// A batch of products of bf16. A block of the result is a chunk of rows by a band of columns, and its thread
/// copies both operands as it comes to them.
class Matmul {
 public:
  Matmul(const GemmSetup& setup, Bf16Units units)
      : setup_(setup),
        units_(units),
        chunks_(divide_up(setup.problem.rows, most_sums(setup.threads))),
        bands_(divide_up(setup.problem.columns, most_sums(setup.threads))) {
    const MatmulProblem& problem = setup.problem;
    while (blocks() < setup.threads && std::max(problem.rows / chunks_, problem.columns / bands_) >= 4 * side)
      (problem.rows / chunks_ >= problem.columns / bands_ ? chunks_ : bands_) *= 2;
    items_ = std::min(blocks(), 4 * setup.threads);
  }

  ContractionKernel kernel() const {
    return with_halves({{"bf16 gemm", {}, banded_epilogue(items_, setup_.problem.columns, bands_)}});
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundPairs(task, addresses, setup_.left)] {
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  /// A strip of so many stays in the first-level cache.
  static constexpr std::int64_t most_terms = 384, strip_pitch = most_terms / 2 + 16,
                                strip_size = side * strip_pitch;

  /// One matrix. Its lines are the left operand's rows or the right one's columns.
  struct Operand {
    const Half* data;
    std::int64_t pitch;
    bool has_dense_lines;

    /// Copies up to 32 `lines` to a strip or a panel. That passes through `stage` if it has to be transposed.
    void pack(float* to, bool is_strip, float* stage, Range lines, Range terms) const {
      float* const first = has_dense_lines == is_strip ? to : stage;
      const std::int64_t words = round_up(terms.count, side) / 2;
      if (has_dense_lines) {
        for (std::int64_t line = 0; line < lines.count; ++line)
          copy_halves(halves_at(first + line * strip_pitch), data, (lines.first + line) * pitch + terms.first,
                      terms.count);
        if (!is_strip) transpose<float>({to, side}, {stage, strip_pitch}, round_up(lines.count, 16), words);
        return;
      }
      const auto load = [&](std::int64_t term) {
        return load_halves(data, term < terms.count ? (terms.first + term) * pitch + lines.first : -1,
                           lines.count);
      };
      for (std::int64_t word = 0; word < words; ++word)
        interleave(first + word * side, load(2 * word), load(2 * word + 1));
      if (is_strip) transpose<float>({to, strip_pitch}, {stage, side}, words, round_up(lines.count, 16));
    }
    void prefetch(Prefetcher& later, Range lines, Range terms) const {
      later.add(data, sizeof(Half), pitch, has_dense_lines ? lines : terms, has_dense_lines ? terms : lines);
    }
  };

  std::int64_t blocks() const { return setup_.problem.batches() * chunks_ * bands_; }

  void run(const BoundPairs& bound, std::int64_t item) const {
    const MatmulProblem& problem = setup_.problem;
    const auto program = bound.start_program();
    const Multiplier multiply(units_);
    const std::int64_t stretches = divide_up(problem.depth, most_terms);
    const Range own = Range::piece(item, items_, blocks());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const std::int64_t batch = at / (chunks_ * bands_);
      const Range rows = Range::piece(at / bands_ % chunks_, chunks_, problem.rows, side),
                  band = Range::piece(at % bands_, bands_, problem.columns, side),
                  result_rows{batch * problem.rows + rows.first, rows.count};
      const Operand left{bound.source_halves() + problem.start(problem.left, batch), problem.left.pitch,
                         !problem.left.transposed},
          right{bound.other_halves() + problem.start(problem.right, batch), problem.right.pitch,
                problem.right.transposed};
      const std::int64_t pitch = sums_pitch(band.count, bands_), size = round_up(rows.count, side) * pitch,
                         panels_size = round_up(band.count, side) * most_terms / 2;
      float* const strip = workspace<float>(2 * strip_size + panels_size + 2 * size);
      float *const stage = strip + strip_size, *const panels = stage + strip_size;
      const Matrix<float> sums{panels + panels_size, pitch};
      for (std::int64_t number = 0; number < stretches; ++number) {
        const Range terms = Range::piece(number, stretches, problem.depth, side);
        Prefetcher later;
        if (number + 1 < stretches) {
          const Range next = Range::piece(number + 1, stretches, problem.depth, side);
          right.prefetch(later, band, next), left.prefetch(later, rows, next);
        } else {
          bound.prefetch(later, problem.columns, result_rows, band);
        }
        const auto lines = [](Range all, std::int64_t first) {
          return Range{all.first + first, std::min(side, all.count - first)};
        };
        for (std::int64_t column = 0; column < band.count; column += side)
          right.pack(panels + column * most_terms / 2, false, stage, lines(band, column), terms);
        for (std::int64_t top = 0; top < rows.count; top += side) {
          left.pack(strip, true, stage, lines(rows, top), terms);
          const Strip packed{halves_at(strip), 2 * strip_pitch, lines(rows, top).count,
                             std::span(dense_steps).first(divide_up(terms.count, side))};
          for (std::int64_t column = 0; column < band.count; column += side)
            multiply(packed, {panels + column * most_terms / 2, side}, sums.from(top, column),
                     band.count - column, number > 0, later);
        }
      }
      bound.hand_on(program, sums, sums.data + size, result_rows, band, problem.columns);
    }
    if (program) program->finish(item, 0, problem.columns);
  }

  GemmSetup setup_;
  Bf16Units units_;
  std::int64_t chunks_, bands_, items_ = 1;
};

}  // namespace lamina::detail::cpu::pairs
