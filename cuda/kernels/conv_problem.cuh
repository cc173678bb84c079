#pragma once

// The forward pass and the data gradient as one product: each target pixel gathers source pixels through
// some taps. A strided data gradient falls into phases, one for each remainder of the target's position,
// and each of them is a convolution at stride 1 with every stride-th tap. The host reads this file too.

#include "framework/graph/im2col_layout.hpp"

namespace lamina::detail {

/// Operands' channels are padded to one 16-byte load.
LAMINA_INLINE constexpr int padded_channels(int channels) { return (channels + 7) / 8 * 8; }

/// Position `i` of a phase reads source `i * step() + origin(phase) + j * delta()` through its `j`-th tap.
/// Backward, stride and dilation can't both be above 1.
struct ProblemAxis {
  ConvAxis axis;
  bool backward;

  LAMINA_INLINE constexpr int sources() const { return backward ? axis.out : axis.in; }
  LAMINA_INLINE constexpr int targets() const { return backward ? axis.in : axis.out; }
  LAMINA_INLINE constexpr int phases() const { return backward ? axis.stride : 1; }
  /// These two are the most that any phase has.
  LAMINA_INLINE constexpr int positions() const { return (targets() + phases() - 1) / phases(); }
  LAMINA_INLINE constexpr int taps() const { return (axis.kernel + phases() - 1) / phases(); }
  LAMINA_INLINE constexpr int step() const { return backward ? 1 : axis.stride; }
  LAMINA_INLINE constexpr int delta() const { return backward ? -axis.dilation : axis.dilation; }
  LAMINA_INLINE constexpr int origin(int phase) const {
    return backward ? (phase + axis.padding) / axis.stride : -axis.padding;
  }
  /// The filter's own number for a tap; past the kernel where the phase has fewer taps.
  LAMINA_INLINE constexpr int tap(int phase, int j) const {
    return backward ? (phase + axis.padding) % axis.stride + j * axis.stride : j;
  }
  LAMINA_INLINE constexpr int taps_of(int phase) const {
    return (axis.kernel - tap(phase, 0) + phases() - 1) / phases();
  }

  /// The extremes of what the first position reads.
  LAMINA_INLINE constexpr int lowest() const { return origin(0) + (backward ? (taps() - 1) * delta() : 0); }
  LAMINA_INLINE constexpr int highest() const {
    return origin(phases() - 1) + (backward ? 0 : (taps() - 1) * delta());
  }
  LAMINA_INLINE constexpr bool holds(int source) const {
    const bool always = lowest() >= 0 && (positions() - 1) * step() + highest() < sources();
    return always || unsigned(source) < unsigned(sources());
  }
};

struct Point {
  int sample, d, h, w;

  LAMINA_INLINE static constexpr Point of(unsigned index, unsigned depth, unsigned height, unsigned width) {
    return {int(index / width / height / depth), int(index / width / height % depth),
            int(index / width % height), int(index % width)};
  }
  LAMINA_INLINE constexpr Point operator+(const Point& other) const {
    return {sample + other.sample, d + other.d, h + other.h, w + other.w};
  }
};

struct ConvProblem {
  LAMINA_INLINE constexpr ConvProblem(const Im2colLayout& layout, bool backward)
      : depth{layout.depth, backward},
        height{layout.height, backward},
        width{layout.width, backward},
        source_channels(padded_channels(backward ? layout.filters : layout.channels)),
        target_channels(backward ? layout.channels : layout.filters),
        phases(depth.phases() * height.phases() * width.phases()),
        taps(depth.taps() * height.taps() * width.taps()),
        rows(int(layout.batch) * depth.positions() * height.positions() * width.positions()),
        target_pixels(int(backward ? layout.input_pixels() : layout.rows())),
        group_sources((backward ? layout.filters : layout.channels) / layout.groups),
        group_targets(target_channels / layout.groups) {}

  /// A filter with groups is block-diagonal, so a tile of target channels from `left` on meets only a band of
  /// the source's.
  LAMINA_INLINE constexpr int band_start(int left) const {
    return group_targets == target_channels ? 0 : left / group_targets * group_sources / 8 * 8;
  }
  /// The widest band of any tile of `width` target channels. It may reach past the last source channel.
  LAMINA_INLINE constexpr int band(int width) const {
    if (group_targets == target_channels) return source_channels;
    int widest = 0;
    for (int left = 0; left < target_channels; left += width) {
      const int last = left + width < target_channels ? left + width - 1 : target_channels - 1;
      const int own = padded_channels((last / group_targets + 1) * group_sources) - band_start(left);
      widest = own > widest ? own : widest;
    }
    return widest;
  }

  LAMINA_INLINE constexpr Point phase(int index) const {
    return Point::of(index, depth.phases(), height.phases(), width.phases());
  }
  LAMINA_INLINE constexpr Point position(int row) const {
    return Point::of(row, depth.positions(), height.positions(), width.positions());
  }
  LAMINA_INLINE constexpr Point tap(int index) const {
    return Point::of(index, depth.taps(), height.taps(), width.taps());
  }

  /// What `row` reads through its first tap, and how far from there another tap reads.
  LAMINA_INLINE constexpr Point corner(const Point& phase, int row) const {
    const Point at = position(row);
    return {at.sample, at.d * depth.step() + depth.origin(phase.d),
            at.h * height.step() + height.origin(phase.h), at.w * width.step() + width.origin(phase.w)};
  }
  LAMINA_INLINE constexpr Point reach(const Point& tap) const {
    return {0, tap.d * depth.delta(), tap.h * height.delta(), tap.w * width.delta()};
  }
  LAMINA_INLINE constexpr bool holds(const Point& at) const {
    return depth.holds(at.d) && height.holds(at.h) && width.holds(at.w);
  }
  /// These are linear, so a corner's and a reach's add up.
  LAMINA_INLINE constexpr int source_pixel(const Point& at) const {
    return ((at.sample * depth.sources() + at.d) * height.sources() + at.h) * width.sources() + at.w;
  }
  LAMINA_INLINE constexpr int source_offset(const Point& at) const {
    return source_pixel(at) * source_channels;
  }

  /// -1 where the phase lacks this tap.
  LAMINA_INLINE constexpr int filter_tap(const Point& phase, const Point& tap) const {
    const int d = depth.tap(phase.d, tap.d);
    const int h = height.tap(phase.h, tap.h);
    const int w = width.tap(phase.w, tap.w);
    const bool exists =
        phases == 1 || (d < depth.axis.kernel && h < height.axis.kernel && w < width.axis.kernel);
    return exists ? (d * height.axis.kernel + h) * width.axis.kernel + w : -1;
  }
  /// -1 where the phase lacks this row.
  LAMINA_INLINE constexpr int target_pixel(const Point& phase, int row) const {
    if (phases == 1) return row < rows ? row : -1;
    const Point at = position(row);
    const int d = at.d * depth.phases() + phase.d;
    const int h = at.h * height.phases() + phase.h;
    const int w = at.w * width.phases() + phase.w;
    const bool exists = row < rows && d < depth.targets() && h < height.targets() && w < width.targets();
    return exists ? ((at.sample * depth.targets() + d) * height.targets() + h) * width.targets() + w : -1;
  }

  ProblemAxis depth, height, width;
  /// Only the source's are padded.
  int source_channels, target_channels;
  int phases, taps;
  /// Of one phase.
  int rows;
  int target_pixels;
  int group_sources, group_targets;
};

}  // namespace lamina::detail
