#pragma once

// Depthwise convolutions. A thread has `Lanes` channels of a strip of `Strip` pixels along the width. For one
// line of up to `Taps` taps it loads each source pixel once, and uses it for every tap that meets it.

#include "cuda/kernels/conv_problem.cuh"
#include "cuda/kernels/epilogue.cuh"

namespace lamina {

/// `Across` neighbouring threads take neighbouring channels, and the grid's x starts with the further ones.
/// The filter and its gradient lie as [tap][channel].
template <detail::Im2colLayout Geometry, bool Backward, class T, int Lanes, int Across, int Strip, int Taps>
class Depthwise {
 public:
  /// Slot 0 is the source and slot 1 the filter. A block's threads take lines below one another, which share
  /// most of their source.
  template <class Body>
  LAMINA_INLINE static void convolve(void* const* slots) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    const unsigned strip = block() % strips, line = block() / strips * down + threadIdx.x / Across;
    const Point phase = problem.phase(blockIdx.y);
    const int first = line * positions + strip * Strip;
    grid_dependency_wait();
    if (line >= lines || channel() >= channels) return;

    const Point corner = problem.corner(phase, first);
    Sum sums[Strip][Lanes] = {};
#pragma unroll 1
    for (int run = 0; run < runs; ++run) {
      const Point tap = first_tap(run);
      Pack<T, Lanes> weights[Taps];
      bool exists[Taps];
      UNROLL
      for (int j = 0; j < Taps; ++j) {
        const int own = problem.filter_tap(phase, tap + Point{0, 0, 0, j});
        exists[j] = (problem.phases == 1 || own >= 0) && (width_taps % Taps == 0 || tap.w + j < width_taps);
        weights[j] = load<T, Lanes>(slots[1], own * channels + channel(), exists[j]);
      }
      each_meeting(slots[0], corner + problem.reach(tap), [&](int i, int j, int l, Sum source) {
        if (exists[j]) sums[i][l] += source * weights[j].get(l);
      });
    }

    Epilogue<Body, Lanes> writer;
    constexpr int batch = Strip % 2 == 0 && Body::row_bytes > 8 ? Strip / 2 : Strip;
    const auto pixel = [&](int i) {
      return is_inside(strip, i) ? problem.target_pixel(phase, first + i) : -1;
    };
    UNROLL
    for (int start = 0; start < Strip; start += batch) {
      typename Epilogue<Body, Lanes>::Fetched fetched[batch];
      UNROLL
      for (int i = 0; i < batch; ++i) fetched[i] = writer.fetch(slots, pixel(start + i), channel());
      UNROLL
      for (int i = 0; i < batch; ++i)
        writer.apply(slots, pixel(start + i), channel(), fetched[i], sums[start + i]);
    }
  }

  /// Slot 0 is the input, slot 1 the output's gradient, and slot 2 has `Splits` partial sums. A thread takes
  /// one run of taps down a stretch of strips.
  template <int Splits>
  LAMINA_INLINE static void correlate(void* const* slots) {
    constexpr detail::ConvProblem problem(Geometry, false);
    constexpr int each = (lines * strips + Splits - 1) / Splits;
    const unsigned number = block() * down + threadIdx.x / Across, split = number / runs;
    const Point tap = first_tap(number % runs);
    grid_dependency_wait();
    if (split >= Splits || channel() >= channels) return;

    Sum sums[Taps][Lanes] = {};
#pragma unroll 1
    for (unsigned at = split * each; at < min((split + 1) * each, lines * strips); ++at) {
      const int strip = at / lines, first = at % lines * positions + strip * Strip;
      Pack<T, Lanes> upstream[Strip];
      UNROLL
      for (int i = 0; i < Strip; ++i)
        upstream[i] =
            load<T, Lanes>(slots[1], first * channels + channel() + i * channels, is_inside(strip, i));
      each_meeting(slots[0], problem.corner({}, first) + problem.reach(tap),
                   [&](int i, int j, int l, Sum source) {
                     if (is_inside(strip, i)) sums[j][l] += source * upstream[i].get(l);
                   });
    }
    UNROLL
    for (int j = 0; j < Taps; ++j) {
      const i64 row = i64(split) * problem.taps + problem.filter_tap({}, tap) + j;
      store(slots[2], row * channels + channel(), bit_cast<Pack<Sum, Lanes>>(sums[j]),
            tap.w + j < width_taps);
    }
  }

 private:
  using Point = detail::Point;
  using Sum = decltype(Pack<T, 1>{}.get(0));
  static constexpr detail::ProblemAxis width{Geometry.width, Backward};
  static constexpr int channels = Geometry.channels, positions = width.positions(), width_taps = width.taps(),
                       step = width.step(), delta = width.delta();
  static constexpr int down = 256 / Across, chunks = (channels / Lanes + Across - 1) / Across,
                       strips = (positions + Strip - 1) / Strip, pieces = (width_taps + Taps - 1) / Taps,
                       lines = detail::ConvProblem(Geometry, Backward).rows / positions,
                       runs = detail::ConvProblem(Geometry, Backward).taps / width_taps * pieces;

  LAMINA_INLINE static unsigned block() { return blockIdx.x / chunks; }
  LAMINA_INLINE static int channel() { return (blockIdx.x % chunks * Across + threadIdx.x % Across) * Lanes; }
  LAMINA_INLINE static bool is_inside(int strip, int i) {
    return i < positions - (strips - 1) * Strip || strip < strips - 1;
  }
  LAMINA_INLINE static Point first_tap(unsigned run) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    return problem.tap(run / pieces * width_taps + run % pieces * Taps);
  }

  /// Calls `visit(pixel of the strip, tap, lane, source)`. The first pixel's first tap reads at `corner`.
  LAMINA_INLINE static void each_meeting(const void* source, const Point& corner, auto visit) {
    constexpr detail::ConvProblem problem(Geometry, Backward);
    constexpr int lowest = delta < 0 ? (Taps - 1) * delta : 0,
                  count = (Strip - 1) * step + (Taps - 1) * (delta < 0 ? -delta : delta) + 1;
    if (!problem.depth.holds(corner.d) || !problem.height.holds(corner.h)) return;
    const T* const line =
        static_cast<const T*>(source) + (problem.source_pixel(corner) * channels + channel());
    Pack<T, Lanes> pixels[count];
    UNROLL
    for (int at = 0; at < count; ++at)
      pixels[at] = load<T, Lanes>(line, (lowest + at) * channels,
                                  unsigned(corner.w + lowest + at) < problem.width.sources());
    UNROLL
    for (int n = 0; n < Strip * Taps * Lanes; ++n) {
      const int i = n / Lanes / Taps, j = n / Lanes % Taps;
      visit(i, j, n % Lanes, pixels[i * step + j * delta - lowest].get(n % Lanes));
    }
  }
};

}  // namespace lamina
