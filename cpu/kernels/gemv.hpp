#pragma once

#include <Eigen/Core>

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// Products with so few rows that packing the right operand would take longer than using it. Each row reads
/// that in the order of memory.
template <class T>
class Gemv {
 public:
  static bool suits(const MatmulProblem& problem) { return problem.rows <= 3 && !problem.left.transposed; }

  explicit Gemv(const GemmSetup& setup)
      : setup_(setup),
        bands_(std::min(divide_up(setup.threads, setup.problem.batches()),
                        divide_up(setup.problem.columns, unit))) {}

  ContractionKernel kernel() const { return {{"gemv", {}, Epilogue{}}}; }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = Bound<T>(task, addresses, setup_.left)] {
      parallel_for(setup_.threads, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  using Column = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  using Weights = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, 0,
                             Eigen::OuterStride<>>;
  static constexpr std::int64_t unit = 16;

  /// y = x' W, a few whole rows at a time. Eigen takes short pieces of many, which prefetch poorly.
  static void add_up_rows(Eigen::Map<Column> y, const Eigen::Map<const Column>& x, Matrix<const T> weights) {
    const auto term = [&](std::int64_t k) {
      return x[k] * Eigen::Map<const Column>(weights.from(k, 0).data, y.size());
    };
    y.setZero();
    std::int64_t k = 0;
    for (; k + 4 <= x.size(); k += 4) y += (term(k) + term(k + 1)) + (term(k + 2) + term(k + 3));
    for (; k < x.size(); ++k) y += term(k);
  }

  void run(const Bound<T>& bound, std::int64_t item) const {
    const MatmulProblem& problem = setup_.problem;
    const auto& [rows, columns, depth, left, right, batch_sizes] = problem;
    const auto program = bound.start_program();
    const Range own = Range::piece(item, setup_.threads, problem.batches() * bands_);
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const std::int64_t batch = at / bands_;
      const Range band = Range::piece(at % bands_, bands_, columns, unit);
      const T* const weights =
          bound.other + problem.start(right, batch) + band.first * (right.transposed ? right.pitch : 1);
      const Matrix<T> sums{workspace<T>(rows * band.count), band.count};
      for (std::int64_t row = 0; row < rows; ++row) {
        const Eigen::Map<const Column> x(bound.source + problem.start(left, batch) + row * left.pitch, depth);
        Eigen::Map<Column> y(sums.from(row, 0).data, band.count);
        if (right.transposed) {
          y.noalias() = Weights(weights, band.count, depth, right.pitch) * x;
        } else {
          add_up_rows(y, x, {weights, right.pitch});
        }
      }
      bound.hand_on(program, sums, nullptr, {batch * rows, rows}, band, columns);
    }
  }

  GemmSetup setup_;
  /// Pieces of the columns.
  std::int64_t bands_;
};

}  // namespace lamina::detail::cpu
