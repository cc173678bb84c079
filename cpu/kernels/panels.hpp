#pragma once

// The right operand of a product is cut into panels a few vectors wide.

#include <algorithm>

#include "cpu/kernels/prefetcher.hpp"
#include "cpu/kernels/simd.hpp"
#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

/// A block's sums, one row of the right operand and a broadcast fill the vector registers. Its rows'
/// addresses fill the others.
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
      simd::store(to.data + at, simd::load(from.data + at));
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
      std::array<Vector<T>, side> block;
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) block[i] = simd::load(from.from(top + i, left).data);
      simd::transpose<T>(block);
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) simd::store(to.from(left + i, top).data, block[i]);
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

  /// Copies a matrix to the rows `own`, a few at a time, so that memory is read nearly in order.
  void fill(Range own, Matrix<const T> from) const {
    for (std::int64_t top = 0, height = count() > 1 ? 8 : own.count; top < own.count; top += height) {
      for (std::int64_t panel = 0; panel < count(); ++panel)
        copy((*this)[panel].from(own.first + top, 0), from.from(top, panel * pitch),
             std::min(height, own.count - top), width(panel), true);
    }
  }

  /// Copies the transpose of a matrix.
  void fill_transposed(Matrix<const T> from) const {
    for (std::int64_t panel = 0; panel < count(); ++panel)
      transpose((*this)[panel], from.from(panel * pitch, 0), width(panel), rows);
  }

  /// Where `multiply` finds a stretch of a panel's rows. It adds each one's offset itself.
  const T* stretch(std::int64_t panel, Entries /*terms*/) const { return (*this)[panel].data; }
  /// Panels that stay in the cache need no fetching.
  void prefetch(Prefetcher& ahead, std::int64_t panel, Entries terms) const {
    if (rows * columns * sizeof(T) > 256 << 10)
      ahead.add((*this)[panel].data, sizeof(T), pitch, rows_of(terms), {0, pitch});
  }
  Range rows_of(Entries terms) const { return {terms.empty() ? 0 : terms[0].row / pitch, std::ssize(terms)}; }
};

/// A panel is multiplied about this many rows at a time, which stay in the cache.
inline constexpr std::int64_t stretch_terms = 512;

/// Panels of a matrix or its transpose that are used only once, and so are packed a stretch at a time.
/// `data` has room for one.
template <class T>
struct PassingPanels : Panels<T> {
  Matrix<const T> matrix;
  bool transposed;

  static std::int64_t room(std::int64_t pitch) { return pitch * (2 * lanes<T> + stretch_terms); }
  const T* stretch(std::int64_t panel, Entries terms) const {
    const Range own = this->rows_of(terms);
    const Matrix<T> to{this->data, this->pitch};
    transposed ? transpose(to, matrix.from(panel * to.pitch, own.first), this->width(panel), own.count)
               : copy(to, matrix.from(own.first, panel * to.pitch), own.count, this->width(panel), false);
    return to.from(-own.first, 0).data;
  }
  void prefetch(Prefetcher& ahead, std::int64_t panel, Entries terms) const {
    const Range own = this->rows_of(terms);
    const Range columns{panel * this->pitch, this->width(panel)};
    ahead.add(matrix.data, sizeof(T), matrix.pitch, transposed ? columns : own, transposed ? own : columns);
  }
};

/// The panels of a plain matrix that is in the cache, used where they lie.
template <class T>
struct PanelsInPlace : Panels<const T> {
  const T* stretch(std::int64_t panel, Entries /*terms*/) const { return this->data + panel * this->pitch; }
  void prefetch(Prefetcher& /*ahead*/, std::int64_t /*panel*/, Entries /*terms*/) const {}
};

}  // namespace lamina::detail::cpu
