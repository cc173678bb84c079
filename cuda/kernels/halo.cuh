#pragma once

// Numbers the pixels of a source together with its padding. What any run of rows reads, through all taps,
// is then one stretch of those numbers, and a tap is a fixed distance. The host reads this file too.

#include "cuda/kernels/conv_problem.cuh"

namespace lamina::detail {

struct Halo {
  ConvProblem problem;

  LAMINA_INLINE static constexpr int extent(const ProblemAxis& axis) {
    return (axis.positions() - 1) * axis.step() + axis.highest() - axis.lowest() + 1;
  }
  /// 16-byte vectors in a pixel, and its bytes in shared memory. An odd count avoids bank conflicts.
  LAMINA_INLINE constexpr int vectors() const { return problem.source_channels / 8; }
  LAMINA_INLINE constexpr int pitch() const { return (vectors() | 1) * 16; }

  LAMINA_INLINE constexpr int number(const Point& at) const {
    return ((at.sample * extent(problem.depth) + at.d) * extent(problem.height) + at.h) *
               extent(problem.width) +
           at.w;
  }
  LAMINA_INLINE constexpr Point source(int number) const {
    return Point::of(number, extent(problem.depth), extent(problem.height), extent(problem.width)) +
           Point{0, problem.depth.lowest(), problem.height.lowest(), problem.width.lowest()};
  }
  /// The lowest pixel that `row` reads. Rows past the last read as the last does.
  LAMINA_INLINE constexpr int first(int row) const {
    const Point at = problem.position(row < problem.rows ? row : problem.rows - 1);
    return number(
        {at.sample, at.d * problem.depth.step(), at.h * problem.height.step(), at.w * problem.width.step()});
  }
  LAMINA_INLINE constexpr int distance(const Point& phase, const Point& tap) const {
    return number(problem.corner(phase, 0) + problem.reach(tap) +
                  Point{0, -problem.depth.lowest(), -problem.height.lowest(), -problem.width.lowest()});
  }
  /// How many pixels `count` rows from `top` on read.
  LAMINA_INLINE constexpr int pixels(int top, int count) const {
    const Point farthest{0, problem.depth.highest() - problem.depth.lowest(),
                         problem.height.highest() - problem.height.lowest(),
                         problem.width.highest() - problem.width.lowest()};
    return first(top + count - 1) - first(top) + number(farthest) + 1;
  }
};

}  // namespace lamina::detail
