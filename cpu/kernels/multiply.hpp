#pragma once

// Matrix products. The left operand needs no packing, as its elements are broadcast from where they lie.

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "cpu/kernels/panels.hpp"

namespace lamina::detail::cpu {

/// Whether terms follow each other in the left operand and are evenly spaced in the right, as a plain
/// matrix's are. The inner loop then counts instead of reading them.
inline bool are_consecutive(Entries terms) {
  const auto breaks = [&](const Entry& term, const Entry& next) {
    return next.source != term.source + 1 || next.row - term.row != terms[1].row - terms[0].row;
  };
  return terms.size() > 1 && std::ranges::adjacent_find(terms, breaks) == terms.end();
}

template <class T, int Rows, int Vectors, bool Consecutive>
[[gnu::always_inline]] inline void multiply_block(const T* left, const T* right, T* result, const Entry* rows,
                                                  Entries terms, bool add, std::span<const Line> wanted) {
  std::array<std::array<Vector<T>, Vectors>, Rows> sums;
  std::array<const T*, Rows> sources;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vector<T>{};
  if (Consecutive) left += terms[0].source, right += terms[0].row;
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) sources[row] = left + rows[row].source;
  const std::int64_t pitch = Consecutive ? terms[1].row - terms[0].row : 0;
  // The loops run on a term's number, or on its entry.
  auto next = std::get<Consecutive>(std::pair{terms.data(), std::int64_t{0}});
  const auto end = next + std::ssize(terms);
  const auto take_in = [&]() __attribute__((always_inline)) {
    Entry term{};
    if constexpr (Consecutive) {
      term = {next, next * pitch};
    } else {
      term = *next;
    }
    ++next;
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector<T>& sum = sums[i / Vectors][i % Vectors];
      sum = simd::multiply_add(simd::broadcast(sources[i / Vectors][term.source]),
                               simd::load(right + term.row + i % Vectors * lanes<T>), sum);
    }
  };
  // A burst of prefetches would stall the multipliers, so there is one to every other term.
  for (const Line line : wanted) __builtin_prefetch(line, 0, 2), take_in(), take_in();
#pragma GCC unroll 2
  while (next != end) take_in();
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
    T* to = result + rows[row].row;
#pragma GCC unroll 4
    for (const Vector<T> sum : sums[row]) simd::store(to, add ? sum + simd::load(to) : sum), to += lanes<T>;
  }
}

/// `rows` are a multiple of `Rows`. Each block of them fetches up to `lines_each` of the `wanted` lines.
template <class T, int Rows, int Vectors, bool Consecutive>
void multiply_blocks(const T* left, const T* right, T* result, Entries rows, Entries terms, bool add,
                     std::span<const Line> wanted, std::size_t lines_each) {
  for (std::size_t done = 0; done < rows.size(); done += Rows) {
    const std::span<const Line> own = wanted.first(std::min(lines_each, wanted.size()));
    multiply_block<T, Rows, Vectors, Consecutive>(left, right, result, &rows[done], terms, add, own);
    wanted = wanted.subspan(own.size());
  }
}

/// Sets each of `rows` of `result` to a sum over `terms` of the rows of `right`, or adds that to it.
/// They are written in whole vectors. If `left` is a plain matrix that may lie in another core's cache,
/// `fetched_pitch` is its pitch, and its rows are fetched a block ahead.
template <class T, class Right>
void multiply(const T* left, const Right& right, T* result, Entries rows, Entries terms, bool add,
              Prefetcher& prefetcher, std::int64_t fetched_pitch = 0) {
  if (rows.empty()) return;
  constexpr auto blocks = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{
        std::array{multiply_blocks<T, std::min(I % 8 + 1, most_rows(I / 8 + 1)), I / 8 + 1, false>...},
        std::array{multiply_blocks<T, std::min(I % 8 + 1, most_rows(I / 8 + 1)), I / 8 + 1, true>...}};
  }(std::make_integer_sequence<int, 8 * most_vectors>());
  const std::int64_t stretches = std::max<std::int64_t>(1, divide_up(std::ssize(terms), stretch_terms));
  const auto terms_of = [&](std::int64_t stretch) {
    const Range own = Range::piece(stretch, stretches, std::ssize(terms), lanes<T>);
    return terms.subspan(own.first, own.count);
  };
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    const Entries own = terms_of(stretch);
    const auto& kernels = blocks[are_consecutive(own) ? 1 : 0];
    // Short sums go several blocks to a call.
    const unsigned together =
        std::max(1U, unsigned{stretch_terms} / std::max(1U, static_cast<unsigned>(own.size())));
    for (std::int64_t panel = 0; panel * right.pitch < right.columns; ++panel) {
      const int vectors = static_cast<int>(divide_up(right.width(panel), lanes<T>));
      const unsigned most = most_rows(vectors);
      const T* const packed = right.stretch(panel, own);
      Prefetcher ahead;
      if (fetched_pitch > 0 && panel == 0 && !own.empty())
        ahead.add(left + rows[0].source + own[0].source, sizeof(T), fetched_pitch,
                  {most, std::ssize(rows) - most}, {0, std::ssize(own)});
      if ((panel + 1) * right.pitch < right.columns) {
        right.prefetch(ahead, panel + 1, own);
      } else if (stretch + 1 < stretches) {
        right.prefetch(ahead, 0, terms_of(stretch + 1));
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
        kernels[8 * (vectors - 1) + height - 1](
            left, packed, result + panel * right.pitch, rest.first(count * height), own, add || stretch > 0,
            {wanted.data(), prefetcher.take(lines * count - (next - wanted.data()), next)}, lines);
        rest = rest.subspan(count * height);
      }
    }
  }
}

}  // namespace lamina::detail::cpu
