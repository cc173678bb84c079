#pragma once

#include <bit>

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// Products with so few rows that packing the right operand would take longer than using it. Each row reads
/// that in the order of memory, and if it `Rounds`, takes it to bf16 on the way.
template <class T, bool Rounds = false>
class Gemv {
 public:
  static bool suits(const MatmulProblem& problem) {
    return problem.rows <= 3 && !problem.left.transposed &&
           (!problem.right.transposed || problem.depth >= lanes<T>);
  }

  explicit Gemv(const GemmSetup& setup)
      : setup_(setup),
        bands_(std::min(divide_up(setup.threads, setup.problem.batches()),
                        divide_up(setup.problem.columns, unit))) {}

  ContractionKernel kernel() const { return {.config = {"gemv", {}, Epilogue{}}, .rounds_filter = Rounds}; }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    // The weights that one run reads last are still in the cache, so the next starts there.
    return [*this, bound = Bound<T>(task, addresses, setup_.left), backward = false]() mutable {
      backward = !backward;
      parallel_for(setup_.threads, [&](std::int64_t item) { run(bound, item, backward); });
    };
  }

 private:
  static constexpr std::int64_t unit = 16;
  /// Memory is fastest for a few long streams, so the rows are cut into so many parts, which advance
  /// together.
  static constexpr int streams = std::min(lanes<T>, 4), rows_each = lanes<T> / streams;

  /// Veltkamp's splitting leaves just bf16's digits, rounded to even. From 2^111 on it gives NaN.
  [[gnu::always_inline]] static T weight(T x) {
    const T large = x + x * 0x1p16F;
    return Rounds ? large + (x - large) : x;
  }
  [[gnu::always_inline]] static Vector<T> weights_at(const T* from) {
    const Vector<T> x = simd::load(from), large = simd::multiply_add(x, simd::broadcast<T>(0x1p16F), x);
    return Rounds ? large + (x - large) : x;
  }

  /// y = x' W, a few whole rows at a time, since short pieces of many prefetch poorly.
  static void add_up_rows(T* __restrict y, const T* x, Matrix<const T> weights, std::int64_t depth,
                          std::int64_t count) {
    const auto term = [=](std::int64_t k, std::int64_t at) {
      return x[k] * weight(*weights.from(k, at).data);
    };
    std::fill_n(y, count, 0);
    std::int64_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      for (std::int64_t at = 0; at < count; ++at)
        y[at] += (term(k, at) + term(k + 1, at)) + (term(k + 2, at) + term(k + 3, at));
    }
    for (; k < depth; ++k) {
      for (std::int64_t at = 0; at < count; ++at) y[at] += term(k, at);
    }
  }

  /// A vector of y = W x: `rows_each` rows from `first` on in each part. Those past `count` repeat the last.
  [[gnu::always_inline]] static Vector<T> dot_rows(const T* x, Matrix<const T> weights, std::int64_t depth,
                                                   std::int64_t first, std::int64_t part,
                                                   std::int64_t count) {
    const std::int64_t rest = depth % lanes<T>;
    std::array<Vector<T>, lanes<T>> sums;
#pragma GCC unroll 4
    for (int row = 0; row < rows_each; ++row) {
      std::array<const T*, streams> rows;
      std::array<Vector<T>, streams> own{};
#pragma GCC unroll 4
      for (int i = 0; i < streams; ++i)
        rows[i] = weights.from(std::min(i * part + first + row, count - 1), 0).data;
      for (std::int64_t k = 0; k < depth - rest; k += lanes<T>) {
#pragma GCC unroll 4
        for (int i = 0; i < streams; ++i) {
          // Rounding takes so many instructions that too few loads would be in flight.
          if (Rounds) __builtin_prefetch(rows[i] + k + 256);
          own[i] = simd::multiply_add(weights_at(rows[i] + k), simd::load(x + k), own[i]);
        }
      }
      if (rest > 0) {
        // The last vector overlaps the one before.
        Vector<T> place;
        for (int lane = 0; lane < lanes<T>; ++lane) place[lane] = static_cast<T>(lanes<T> - lane);
#pragma GCC unroll 4
        for (int i = 0; i < streams; ++i) {
          const Vector<T> terms = weights_at(rows[i] + depth - lanes<T>) * simd::load(x + depth - lanes<T>);
          own[i] += place <= static_cast<T>(rest) ? terms : Vector<T>{};
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < streams; ++i) sums[i * rows_each + row] = own[i];
    }
    return simd::sum_each<T>(sums);
  }

  /// y = W x, in whole vectors.
  [[gnu::noinline]] static void dot_all_rows(T* y, const T* x, Matrix<const T> weights, std::int64_t depth,
                                             std::int64_t count, bool backward) {
    const std::int64_t part = round_up(count, lanes<T>) / streams;
    // A matrix that is far larger than the caches is better read in one direction.
    const std::int64_t step = backward && bytes_of<T>(count * depth) <= 2 << 20 ? -rows_each : rows_each;
    for (std::int64_t at = step > 0 ? 0 : part + step; at >= 0 && at < part; at += step) {
      const auto sums = std::bit_cast<std::array<T, lanes<T>>>(dot_rows(x, weights, depth, at, part, count));
#pragma GCC unroll 4
      for (int i = 0; i < streams; ++i) std::copy_n(&sums[i * rows_each], rows_each, y + i * part + at);
    }
  }

  void run(const Bound<T>& bound, std::int64_t item, bool backward) const {
    const MatmulProblem& problem = setup_.problem;
    const auto& [rows, columns, depth, left, right, batch_sizes] = problem;
    const auto program = bound.start_program();
    const Range own = Range::piece(item, setup_.threads, problem.batches() * bands_);
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const std::int64_t batch = at / bands_;
      const Range band = Range::piece(at % bands_, bands_, columns, unit);
      const Matrix<const T> weights{
          bound.other + problem.start(right, batch) + band.first * (right.transposed ? right.pitch : 1),
          right.pitch};
      const Matrix<const T> source{bound.source + problem.start(left, batch), left.pitch};
      const std::int64_t pitch = round_up(band.count, lanes<T>);
      const Matrix<T> sums{workspace<T>(2 * rows * pitch), pitch};
      for (std::int64_t row = 0; row < rows; ++row) {
        T* const y = sums.from(row, 0).data;
        const T* const x = source.from(row, 0).data;
        right.transposed ? dot_all_rows(y, x, weights, depth, band.count, backward != (row % 2 == 1))
                         : add_up_rows(y, x, weights, depth, band.count);
      }
      bound.hand_on(program, sums, sums.from(rows, 0).data, {batch * rows, rows}, band, columns);
    }
  }

  GemmSetup setup_;
  /// Pieces of the columns.
  std::int64_t bands_;
};

}  // namespace lamina::detail::cpu
