#pragma once

// Numbers the pixels of a source together with its padding. What any run of rows reads, through all taps,
// is then one stretch of those numbers, and a tap is a fixed distance. The host reads this file too.

#include "cuda/kernels/sweep.cuh"

namespace lamina::detail {

struct Halo {
  Sweep sweep;

  LAMINA_SHARED static constexpr int extent(const AxisSweep& axis) {
    return (axis.positions() - 1) * axis.step() + axis.highest() - axis.lowest() + 1;
  }
  /// 16-byte vectors in a pixel, and the bytes that it takes in shared memory: an odd count spreads the
  /// banks.
  LAMINA_SHARED constexpr int vectors() const { return sweep.source_channels / 8; }
  LAMINA_SHARED constexpr int pitch() const { return (vectors() | 1) * 16; }

  LAMINA_SHARED constexpr int number(const Point& at) const {
    return ((at.sample * extent(sweep.depth) + at.d) * extent(sweep.height) + at.h) * extent(sweep.width) +
           at.w;
  }
  LAMINA_SHARED constexpr Point source(int number) const {
    return Point::of(number, extent(sweep.depth), extent(sweep.height), extent(sweep.width)) +
           Point{0, sweep.depth.lowest(), sweep.height.lowest(), sweep.width.lowest()};
  }
  /// The lowest pixel that `row` reads. Rows past the last read as the last does.
  LAMINA_SHARED constexpr int first(int row) const {
    const Point at = sweep.position(row < sweep.rows ? row : sweep.rows - 1);
    return number(
        {at.sample, at.d * sweep.depth.step(), at.h * sweep.height.step(), at.w * sweep.width.step()});
  }
  LAMINA_SHARED constexpr int distance(const Point& phase, const Point& tap) const {
    return number(sweep.corner(phase, 0) + sweep.reach(tap) +
                  Point{0, -sweep.depth.lowest(), -sweep.height.lowest(), -sweep.width.lowest()});
  }
  /// How many pixels `count` rows from `top` on read.
  LAMINA_SHARED constexpr int pixels(int top, int count) const {
    const Point farthest{0, sweep.depth.highest() - sweep.depth.lowest(),
                         sweep.height.highest() - sweep.height.lowest(),
                         sweep.width.highest() - sweep.width.lowest()};
    return first(top + count - 1) - first(top) + number(farthest) + 1;
  }
};

}  // namespace lamina::detail
