#pragma once

// Matrix products on Eigen's vector types. Single elements of the left operand are broadcast from wherever
// they lie, so it needs no packing. The right operand is cut into panels a few vectors wide.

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

  /// Where `multiply` finds a stretch of a panel's rows. It adds each one's offset itself.
  const T* stretch(std::int64_t panel, Entries /*terms*/) const { return (*this)[panel].data; }
  /// Panels that stay in the cache need no fetching.
  void foresee(CacheWarmer& ahead, std::int64_t panel, Entries terms) const {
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
  void foresee(CacheWarmer& ahead, std::int64_t panel, Entries terms) const {
    const Range own = this->rows_of(terms);
    const Range columns{panel * this->pitch, this->width(panel)};
    ahead.add(matrix.data, sizeof(T), matrix.pitch, transposed ? columns : own, transposed ? own : columns);
  }
};

/// The panels of a plain matrix that is in the cache, used where they lie.
template <class T>
struct PanelsInPlace : Panels<T> {
  const T* stretch(std::int64_t panel, Entries /*terms*/) const { return this->data + panel * this->pitch; }
  void foresee(CacheWarmer& /*ahead*/, std::int64_t /*panel*/, Entries /*terms*/) const {}
};

template <class T, int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_block(const T* left, const T* right, T* result, const Entry* rows,
                                                  Entries terms, bool add, std::span<const Line> wanted) {
  Vector<T> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops a vector's attributes
  std::array<const T*, Rows> sources;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = simd::pset1<Vector<T>>(0);
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) sources[row] = left + rows[row].source;
  const auto take_in = [&](const Entry& term) __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector<T>& sum = sums[i / Vectors][i % Vectors];
      sum = simd::pmadd(simd::pset1<Vector<T>>(sources[i / Vectors][term.source]),
                        simd::ploadu<Vector<T>>(right + term.row + i % Vectors * lanes<T>), sum);
    }
  };
  // A burst of prefetches would stall the multipliers, so there is one to every other term.
  const Entry* term = terms.data();
  for (const Line line : wanted) __builtin_prefetch(line, 0, 2), take_in(*term++), take_in(*term++);
#pragma GCC unroll 2
  for (const Entry& rest : terms.subspan(2 * wanted.size())) take_in(rest);
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
    T* to = result + rows[row].row;
#pragma GCC unroll 4
    for (const Vector<T> sum : sums[row])
      simd::pstoreu(to, add ? simd::padd(sum, simd::ploadu<Vector<T>>(to)) : sum), to += lanes<T>;
  }
}

/// `rows` are a multiple of `Rows`. Each block of them fetches up to `lines_each` of the `wanted` lines.
template <class T, int Rows, int Vectors>
void multiply_blocks(const T* left, const T* right, T* result, Entries rows, Entries terms, bool add,
                     std::span<const Line> wanted, std::size_t lines_each) {
  for (std::size_t done = 0; done < rows.size(); done += Rows) {
    const std::span<const Line> own = wanted.first(std::min(lines_each, wanted.size()));
    multiply_block<T, Rows, Vectors>(left, right, result, &rows[done], terms, add, own);
    wanted = wanted.subspan(own.size());
  }
}

/// Sets each of `rows` of `result` to a sum over `terms` of the rows of `right`, or adds that to it.
/// They are written in whole vectors.
template <class T, class Right>
void multiply(const T* left, const Right& right, T* result, Entries rows, Entries terms, bool add,
              CacheWarmer& warmer) {
  if (rows.empty()) return;
  constexpr auto blocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_blocks<T, std::min(I % 8 + 1, most_rows(I / 8 + 1)), I / 8 + 1>...};
  }(std::make_integer_sequence<int, 8 * most_vectors>());
  const std::int64_t stretches = std::max<std::int64_t>(1, divide_up(std::ssize(terms), stretch_terms));
  const auto terms_of = [&](std::int64_t stretch) {
    const Range own = Range::piece(stretch, stretches, std::ssize(terms), lanes<T>);
    return terms.subspan(own.first, own.count);
  };
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    const Entries own = terms_of(stretch);
    // Short sums go several blocks to a call.
    const unsigned together =
        std::max(1U, unsigned{stretch_terms} / std::max(1U, static_cast<unsigned>(own.size())));
    for (std::int64_t panel = 0; panel * right.pitch < right.columns; ++panel) {
      const int vectors = static_cast<int>(divide_up(right.width(panel), lanes<T>));
      const unsigned most = most_rows(vectors);
      const T* const packed = right.stretch(panel, own);
      CacheWarmer ahead;
      if ((panel + 1) * right.pitch < right.columns) {
        right.foresee(ahead, panel + 1, own);
      } else if (stretch + 1 < stretches) {
        right.foresee(ahead, 0, terms_of(stretch + 1));
      }
      for (Entries rest = rows; !rest.empty();) {
        // Two short blocks keep the multipliers busier than a full one and a sliver.
        const auto remaining = static_cast<unsigned>(rest.size());
        const unsigned height = remaining >= 2 * most ? most : remaining > most ? remaining / 2 : remaining;
        const unsigned count = std::min(together, remaining / height - (remaining % height > 0 ? 1 : 0));
        // A call has at most a stretch of terms. A line for 64 multiplications is at most one for two terms.
        static_assert(vector_registers <= 32);
        std::array<Line, stretch_terms / 2> wanted;
        const std::int64_t lines = std::min(std::ssize(own), stretch_terms) * height * vectors / 64;
        Line* const next = ahead.take(lines * count, wanted.data());
        blocks[8 * (vectors - 1) + height - 1](
            left, packed, result + panel * right.pitch, rest.first(count * height), own, add || stretch > 0,
            {wanted.data(), warmer.take(lines * count - (next - wanted.data()), next)}, lines);
        rest = rest.subspan(count * height);
      }
    }
  }
}

}  // namespace lamina::detail::cpu
