#pragma once

// Matrix products on Eigen's vector types. Single elements of the left operand are broadcast from wherever
// they lie, so it needs no packing. The right operand and the result are panels a few vectors wide.

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "cpu/kernels/cache_warmer.hpp"
#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

// Eigen's vector types are template arguments here, as in Eigen itself.
#pragma GCC diagnostic ignored "-Wignored-attributes"

namespace lamina::detail::cpu {

namespace simd = Eigen::internal;
template <class T>
using Vector = typename simd::packet_traits<T>::type;
template <class T>
inline constexpr int lanes = simd::packet_traits<T>::size;

/// A block's sums, one row of the right operand and a broadcast fill the vector registers. Its rows'
/// addresses fill the others.
inline constexpr int vector_registers = EIGEN_ARCH_DEFAULT_NUMBER_OF_REGISTERS;
inline constexpr int most_vectors = vector_registers > 16 ? 4 : 2;
constexpr int most_rows(int vectors) { return std::min(8, (vector_registers - vectors - 1) / vectors); }

template <class T>
struct Matrix {
  T* data;
  std::int64_t pitch;

  Matrix from(std::int64_t row, std::int64_t column) const { return {data + row * pitch + column, pitch}; }
  operator Matrix<const T>() const { return {data, pitch}; }
};

/// With `may_spill`, the end of a row may be moved as a whole vector, which also writes what follows it.
template <class T>
void copy(Matrix<T> to, std::type_identity_t<Matrix<const T>> from, std::int64_t rows, std::int64_t columns,
          bool may_spill) {
  const std::int64_t padded = round_up(columns, lanes<T>);
  const std::int64_t spilling =
      may_spill ? rows - divide_up(padded - columns, std::min(to.pitch, from.pitch)) : 0;
  for (std::int64_t row = 0; row < rows; ++row, to.data += to.pitch, from.data += from.pitch) {
    std::int64_t at = 0;
    for (const std::int64_t end = row < spilling ? padded : columns; at + lanes<T> <= end; at += lanes<T>)
      simd::pstoreu(to.data + at, simd::ploadu<Vector<T>>(from.data + at));
    if (at < columns) std::copy(from.data + at, from.data + columns, to.data + at);
  }
}

/// `from` is `rows` by `columns`.
template <class T>
void transpose(Matrix<T> to, std::type_identity_t<Matrix<const T>> from, std::int64_t rows,
               std::int64_t columns) {
  constexpr int side = lanes<T>;
  for (std::int64_t top = 0; top < rows; top += side) {
    std::int64_t left = 0;
    for (; top + side <= rows && left + side <= columns; left += side) {
      simd::PacketBlock<Vector<T>, side> block;
      for (int i = 0; i < side; ++i) block.packet[i] = simd::ploadu<Vector<T>>(from.from(top + i, left).data);
      simd::ptranspose(block);
      for (int i = 0; i < side; ++i) simd::pstoreu(to.from(left + i, top).data, block.packet[i]);
    }
    for (std::int64_t row = top; row < std::min(rows, top + side); ++row) {
      for (std::int64_t column = left; column < columns; ++column)
        *to.from(column, row).data = *from.from(row, column).data;
    }
  }
}

/// A matrix cut into strips of columns, each contiguous. The last strip's spare lanes hold anything.
template <class T>
struct Panels {
  T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pitch;

  static std::int64_t pitch_for(std::int64_t columns) {
    return std::min<std::int64_t>(most_vectors * lanes<T>, round_up(columns, lanes<T>));
  }
  std::int64_t count() const { return divide_up(columns, pitch); }
  std::int64_t size() const { return count() * rows * pitch; }
  Matrix<T> operator[](std::int64_t panel) const { return {data + panel * rows * pitch, pitch}; }
  std::int64_t width(std::int64_t panel) const { return std::min(pitch, columns - panel * pitch); }
  /// The columns in `range`, which starts at a panel.
  Panels part(Range range) const { return {(*this)[range.first / pitch].data, rows, range.count, pitch}; }

  /// Where `multiply` finds a stretch of a panel's rows. It adds their first's offset itself.
  const T* stretch(std::int64_t panel, Range /*rows*/) const { return (*this)[panel].data; }
  /// Panels that stay in the cache need no fetching.
  void foresee(CacheWarmer& ahead, std::int64_t panel, Range own) const {
    if (size() * sizeof(T) > 256 << 10) ahead.add((*this)[panel].data, sizeof(T), pitch, own, {0, pitch});
  }
};

/// A stretch of one panel stays in the first-level cache.
inline constexpr std::int64_t stretch_bytes = 20 << 10;

/// Panels of a matrix or its transpose that are used only once, and so are packed a stretch at a time.
template <class T>
struct PassingPanels {
  Matrix<const T> matrix;
  bool transposed;
  /// Its data has room for a stretch.
  Panels<T> packed;

  static std::int64_t room(std::int64_t pitch) { return stretch_bytes / sizeof(T) + 2 * lanes<T> * pitch; }
  const T* stretch(std::int64_t panel, Range own) const {
    const Matrix<T> to{packed.data, packed.pitch};
    transposed ? transpose(to, matrix.from(panel * to.pitch, own.first), packed.width(panel), own.count)
               : copy(to, matrix.from(own.first, panel * to.pitch), own.count, packed.width(panel), false);
    return to.from(-own.first, 0).data;
  }
  void foresee(CacheWarmer& ahead, std::int64_t panel, Range own) const {
    const Range columns{panel * packed.pitch, packed.width(panel)};
    ahead.add(matrix.data, sizeof(T), matrix.pitch, transposed ? columns : own, transposed ? own : columns);
  }
};

template <class T, int Rows, int Vectors>
void multiply_block(const T* left, const T* right, T* result, const Entry* rows, std::span<const Entry> terms,
                    bool add) {
  Vector<T> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops a vector's attributes
  std::array<const T*, Rows> sources;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = simd::pset1<Vector<T>>(0);
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) sources[row] = left + rows[row].source;
#pragma GCC unroll 2
  for (const Entry& term : terms) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector<T>& sum = sums[i / Vectors][i % Vectors];
      sum = simd::pmadd(simd::pset1<Vector<T>>(sources[i / Vectors][term.source]),
                        simd::ploadu<Vector<T>>(right + term.panel + i % Vectors * lanes<T>), sum);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    T* to = result + rows[i / Vectors].panel + i % Vectors * lanes<T>;
    const Vector<T> sum = sums[i / Vectors][i % Vectors];
    simd::pstoreu(to, add ? simd::padd(sum, simd::ploadu<Vector<T>>(to)) : sum);
  }
}

/// Sets each of `rows` of `result` to a sum over `terms` of the rows of `right`, or adds that to it.
template <class T, class Right>
void multiply(const T* left, const Right& right, const Panels<T>& result, std::span<const Entry> rows,
              std::span<const Entry> terms, bool add, CacheWarmer& warmer) {
  if (rows.empty()) return;
  constexpr auto blocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_block<T, std::min(I % 8 + 1, most_rows(I / 8 + 1)), I / 8 + 1>...};
  }(std::make_integer_sequence<int, 8 * most_vectors>());
  const std::int64_t stretches =
      std::max<std::int64_t>(1, divide_up(std::ssize(terms) * result.pitch * sizeof(T), stretch_bytes));
  const std::int64_t first_row = terms.empty() ? 0 : terms[0].panel / result.pitch;
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    const Range own = Range::piece(stretch, stretches, std::ssize(terms), lanes<T>);
    for (std::int64_t panel = 0; panel < result.count(); ++panel) {
      const int vectors = static_cast<int>(divide_up(result.width(panel), lanes<T>));
      const std::int64_t most = most_rows(vectors);
      const T* const packed = right.stretch(panel, own);
      CacheWarmer ahead;
      if (panel + 1 < result.count()) {
        right.foresee(ahead, panel + 1, {first_row + own.first, own.count});
      } else {
        right.foresee(ahead, 0, {first_row + own.end(), std::min(own.count, std::ssize(terms) - own.end())});
      }
      const std::int64_t lines = 1 + own.count * result.pitch * sizeof(T) / 64 * most / std::ssize(rows);
      for (std::int64_t done = 0, height = 0; done < std::ssize(rows); done += height) {
        // Two short blocks keep the multipliers busier than a full one and a sliver.
        const std::int64_t remaining = std::ssize(rows) - done;
        height = remaining >= 2 * most ? most : remaining > most ? remaining / 2 : remaining;
        ahead.fetch(lines);
        warmer.fetch(own.count * height * vectors / 64);
        blocks[8 * (vectors - 1) + height - 1](left, packed, result[panel].data, &rows[done],
                                               terms.subspan(own.first, own.count), add || stretch > 0);
      }
    }
  }
}

}  // namespace lamina::detail::cpu
