#pragma once

// Sorting, and sums by key that need no atomic, written once for the CPU and for NVRTC.

#include "framework/graph/functions.hpp"

namespace lamina::detail {

/// The first of the positions from `low` up to `high` that isn't `early`.
template <class Early>
LAMINA_INLINE int first_late(int low, int high, Early early) {
  while (low < high) {
    const int middle = low + (high - low) / 2;
    early(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

/// Rows of keys, and an order of each row's positions.
struct Keys {
  long long rows, length;
  const double* keys;
  const int* order;
};

/// Joins every `ways` sorted runs into one: each element finds its own place.
struct Merge : Keys {
  static constexpr int ways = 4;
  long long run;
  bool descending;
  int* result;

  LAMINA_INLINE long long size() const { return rows * length; }
  LAMINA_INLINE void write(long long at) const {
    const long long row = at / length * length;
    const int own = order[at];
    const auto less = [](double a, double b) { return a == a && !(a >= b); };  // NOLINT: NaN is the largest
    const auto early = [&](int position) {
      const int other = order[row + position];
      const double first = keys[row + (descending ? own : other)];
      const double second = keys[row + (descending ? other : own)];
      return less(first, second) || (!less(second, first) && other < own);
    };
    const long long begin = (at - row) / (ways * run) * (ways * run);
    long long place = row + begin;
    for (long long start = begin; start < fn::minimum(begin + ways * run, length); start += run)
      place += first_late(int(start), int(fn::minimum(start + run, length)), early) - start;
    result[place] = own;
  }
};

/// For each row, where each of the keys from 0 to `entries` would start in its sorted order.
struct FindStarts : Keys {
  long long entries;
  int* result;

  LAMINA_INLINE long long size() const { return rows * (entries + 1); }
  LAMINA_INLINE void write(long long at) const {
    const long long row = at / (entries + 1) * length;
    const auto key = double(at % (entries + 1));
    result[at] =
        first_late(0, int(length), [&](int position) { return keys[row + order[row + position]] < key; });
  }
};

/// Folds `values` [rows, length, width] by key into [rows, entries, width], starting from 0.
template <class T>
struct FoldByKey {
  long long rows, length, entries, width;
  bool largest;
  const T* values;
  const int* order;
  const int* starts;
  T* result;

  LAMINA_INLINE long long size() const { return rows * entries * width; }
  LAMINA_INLINE void write(long long at) const {
    const long long line = at / width;
    const long long row = line / entries;
    const T* column = values + row * length * width + (at - line * width);
    const int* positions = order + row * length;
    T total = 0;
    for (int next = starts[line + row], end = starts[line + row + 1]; next < end; ++next) {
      const T value = column[positions[next] * width];
      total = largest ? fn::maximum(total, value) : total + value;
    }
    result[at] = total;
  }
};

}  // namespace lamina::detail
