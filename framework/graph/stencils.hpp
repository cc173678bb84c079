#pragma once

// The arithmetic of finite differences, written once for the CPU and for NVRTC.

#include "framework/graph/functions.hpp"

namespace lamina::detail {

/// The public stencils, and a bound on the error of `five_point` that stays large across a kink.
enum class Formula : int { forward, central, five_point, doubt };

LAMINA_INLINE constexpr int tap_count(Formula formula) {
  return formula == Formula::forward ? 1 : formula == Formula::central ? 2 : 4;
}
/// Taps 0 to 3 lie 1, -1, 2 and -2 steps from the point.
LAMINA_INLINE int tap_offset(int tap) { return (tap / 2 + 1) * (tap % 2 == 0 ? 1 : -1); }

/// `formula` for a step of 1, from the values at the point and at the taps, which lie `pitch` apart.
template <class T>
LAMINA_INLINE T difference(Formula formula, T centre, const T* taps, long long pitch) {
  if (formula == Formula::forward) return taps[0] - centre;
  const T near = taps[0] - taps[pitch];
  if (formula == Formula::central) return near / 2;
  const T far = taps[2 * pitch] - taps[3 * pitch];
  if (formula == Formula::five_point) return (8 * near - far) / 12;
  // A kink can cancel in the third difference or in the fourth, but not in both.
  const T near_bend = (taps[0] - centre) + (taps[pitch] - centre);
  const T far_bend = (taps[2 * pitch] - centre) + (taps[3 * pitch] - centre);
  return (fn::abs(far - 2 * near) + fn::abs(far_bend - 4 * near_bend)) / 4;
}

/// From 0.5 to 1 in size, with either sign: never too small to matter, and unlikely to cancel another.
LAMINA_INLINE double random_weight(long long key, long long index) {
  const double drawn = fn::uniform(key, index);
  return drawn < 0.5 ? drawn - 1 : drawn;
}

/// A direction to move in: one coordinate, or a random mix of those from `begin` up to `end`. Kernels get
/// it as a row of doubles.
struct Probe {
  static constexpr int columns = 4;

  double begin = 0;
  double end = 0;
  /// Relative to each coordinate's size, or to 1 if that is larger.
  double step = 1;
  double key = 0;

  LAMINA_INLINE bool is_single() const { return end - begin == 1; }

  /// How far one step takes `coordinate`, whose value is `x`. It is rounded to a distance that the sum
  /// with `x` can represent, so that the quotient divides by the distance that was really moved.
  template <class T>
  LAMINA_INLINE T move(long long coordinate, T x) const {
    if (double(coordinate) < begin || double(coordinate) >= end) return 0;
    const double weight = is_single() ? 1 : random_weight(static_cast<long long>(key), coordinate);
    const T size = fn::abs(x);
    const T exact = (size + fn::multiply(T(step * fn::abs(weight)), fn::maximum(size, T(1)))) - size;
    return weight < 0 ? -exact : exact;
  }
  /// What a difference at `point` is divided by.
  template <class T>
  LAMINA_INLINE T unit(const T* point) const {
    const auto first = static_cast<long long>(begin);
    return is_single() ? move(first, point[first]) : T(step);
  }
};

LAMINA_INLINE Probe probe_at(const double* table, long long row) {
  const double* fields = table + row * Probe::columns;
  return {fields[0], fields[1], fields[2], fields[3]};
}

/// Moves every point [points, coordinates] to every tap of every probe.
template <class T>
struct Perturb {
  static constexpr const char* name = sizeof(T) == 4 ? "Perturb<float>" : "Perturb<double>";
  long long point_count, coordinates, probe_count, taps_each;
  const T* points;
  const double* probes;
  const int* taps;
  /// [probes, taps, points, coordinates]
  T* result;

  LAMINA_INLINE long long size() const { return probe_count * taps_each * point_count * coordinates; }
  LAMINA_INLINE void write(long long at) const {
    const long long copy = at / (point_count * coordinates);
    const T x = points[at % (point_count * coordinates)];
    const T move = probe_at(probes, copy / taps_each).move(at % coordinates, x);
    result[at] = move == 0 ? x : x + T(tap_offset(taps[copy % taps_each])) * move;
  }
};

/// Turns a function's values [probes, taps, points] into its slope along every probe at every point.
template <class T>
struct Combine {
  static constexpr const char* name = sizeof(T) == 4 ? "Combine<float>" : "Combine<double>";
  long long point_count, coordinates, probe_count;
  Formula formula;
  const T* points;
  const double* probes;
  const T* values;
  /// The function's value at each point. The central stencils don't depend on it.
  const T* centres;
  /// [points, probes]
  T* result;

  LAMINA_INLINE long long size() const { return point_count * probe_count; }
  LAMINA_INLINE void write(long long at) const {
    const long long point = at / probe_count;
    const long long probe = at % probe_count;
    const T* taps = values + probe * tap_count(formula) * point_count + point;
    result[at] = difference(formula, centres[point], taps, point_count) /
                 probe_at(probes, probe).unit(points + point * coordinates);
  }
};

}  // namespace lamina::detail
