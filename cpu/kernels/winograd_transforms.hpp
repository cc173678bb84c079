#pragma once

// Winograd's F(2x2, 3x3). A patch is 2x2 pixels of the target, and reads 4x4 of the source. Taken to 16
// points each, the source and the filter give the patch with 16 multiplications instead of 36. Only sums and
// halves are needed, so it rounds about as little as the direct sum, and a pixel still depends on its own
// window alone.

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

inline constexpr int points = 16;
/// Enough to pay for fetching the filter's points, and few enough for the second-level cache.
inline constexpr std::int64_t chunk_patches = 96;

// The transforms along one axis. The weight gradient runs the filter's and the result's backwards.
inline constexpr auto source_to_points = [](auto a, auto b, auto c, auto d) {
  return std::array{a - c, b + c, c - b, b - d};
};
inline constexpr auto filter_to_points = [](auto a, auto b, auto c) {
  return std::array{a, (a + c + b) / 2, (a + c - b) / 2, c};
};
inline constexpr auto points_to_filter = [](auto a, auto b, auto c, auto d) {
  return std::array{a + (b + c) / 2, (b - c) / 2, d + (b + c) / 2};
};
inline constexpr auto points_to_result = [](auto a, auto b, auto c, auto d) {
  return std::array{a + b + c, b - c - d};
};
inline constexpr auto result_to_points = [](auto a, auto b) { return std::array{a, a + b, a - b, -b}; };

/// `function(element(0), ..., element(Count - 1))`.
template <int Count>
[[gnu::always_inline]] inline auto call_with(auto function, auto element) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return function(element(I)...);
  }(std::make_integer_sequence<int, Count>());
}

/// Runs `transform` along both axes of a square, between `load(index)` and `store(index, value)`.
template <int Side>
[[gnu::always_inline]] inline void transform_square(auto transform, auto load, auto store) {
  const auto lines = call_with<Side>(
      [](auto... line) { return std::array{line...}; },
      [&](int y) { return call_with<Side>(transform, [&](int x) { return load(y * Side + x); }); });
  constexpr int side = std::tuple_size_v<typename decltype(lines)::value_type>;
#pragma GCC unroll 4
  for (int x = 0; x < side; ++x) {
    const auto column = call_with<Side>(transform, [&](int y) { return lines[y][x]; });
#pragma GCC unroll 4
    for (int y = 0; y < side; ++y) store(y * side + x, column[y]);
  }
}

/// A matrix for each point. Neither they nor their rows evict each other from the caches.
template <class T>
struct PointMatrices {
  PointMatrices(std::int64_t rows, std::int64_t columns)
      : pitch(columns < 128 ? round_up(columns, lanes<T>) : staging_pitch(columns)),
        step(staging_pitch(rows * pitch)) {}

  std::int64_t size() const { return points * step; }
  T* operator[](int point) const { return data + point * step; }

  T* data = nullptr;
  std::int64_t pitch;
  std::int64_t step;
};

/// Some channels of a batch of images, and where the first patch starts in each.
template <class T>
struct Images {
  Matrix<const T> pixels;
  std::int64_t channels;
  std::int64_t height;
  std::int64_t width;
  std::int64_t top = 0;
  std::int64_t left = 0;
};

/// Calls `visit(sample, line, the chunk's patches so far)` for each line of patches.
void each_line(const Chunks::Chunk& chunk, auto visit) {
  for (std::int64_t done = 0, sample = chunk.box[0].first; sample < chunk.box[0].end(); ++sample) {
    for (std::int64_t line = chunk.box[2].first; line < chunk.box[2].end();
         ++line, done += chunk.box[3].count)
      visit(sample, line, done);
  }
}

/// About the pixels that `chunk` covers in images of that size, or those `lower` lines further down.
inline Range pixels_near(const Chunks::Chunk& chunk, std::int64_t height, std::int64_t width, int lower = 0) {
  const auto& [samples, depth, lines, across] = chunk.box;
  const auto pixel = [&](std::int64_t sample, std::int64_t line, std::int64_t patch) {
    return std::min((sample * height + line) * width + 2 * patch, samples.end() * height * width);
  };
  const std::int64_t first =
      pixel(samples.first, 2 * lines.first + (lines.first > 0 ? lower : 0), across.first);
  return {first, pixel(samples.end() - 1, 2 * lines.end() - 1 + lower, across.end()) - first};
}

/// Transforms the `Side` by `Side` pixels of each patch in `chunk`, with zeros around the images.
template <int Side, class T>
[[gnu::flatten]] void to_points(const PointMatrices<T> to, const Images<T> from, const Chunks::Chunk& chunk,
                                auto transform) {
  const auto is_inside = [&](std::int64_t y, std::int64_t x) {
    return y >= 0 && y < from.height && x >= 0 && x < from.width;
  };
  each_line(chunk, [&](std::int64_t sample, std::int64_t line, std::int64_t done) {
    for (std::int64_t patch = chunk.box[3].first; patch < chunk.box[3].end(); ++patch, ++done) {
      const std::int64_t top = 2 * line + from.top;
      const std::int64_t left = 2 * patch + from.left;
      const auto run = [&](auto exists) {
        each_vector<T>(from.channels, [&](std::int64_t channel) {
          const auto load = [&](int pixel) {
            const std::int64_t y = top + pixel / Side;
            const std::int64_t x = left + pixel % Side;
            if (!exists(y, x)) return Vector<T>{};
            return simd::load(from.pixels.from((sample * from.height + y) * from.width + x, channel).data);
          };
          transform_square<Side>(transform, load, [&](int point, Vector<T> value) {
            simd::store(to[point] + done * to.pitch + channel, value);
          });
        });
      };
      is_inside(top, left) && is_inside(top + Side - 1, left + Side - 1) ? run([](auto...) { return true; })
                                                                         : run(is_inside);
    }
  });
}

/// The target's patches, as the pixels of a layout for `Chunks`.
inline Im2colLayout patches_of(const Im2colLayout& layout, bool backward) {
  const auto halved = [&](const ConvAxis& axis) {
    return ConvAxis{.out = ((backward ? axis.in : axis.out) + 1) / 2};
  };
  return {.batch = layout.batch, .height = halved(layout.height), .width = halved(layout.width)};
}

/// Where the multiplications saved outweigh the transforms of the images and of the filter.
inline bool suits_winograd(const Contraction& op, std::int64_t threads) {
  const Im2colLayout& layout = op.layout;
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && std::min(axis.in, axis.out) >= 6;
  };
  return fits(layout.height) && fits(layout.width) && layout.depth == ConvAxis{} && layout.groups == 1 &&
         std::min(layout.channels, layout.filters) >= 16 &&
         patches_of(layout, op.result == Role::input).rows() >= 32 * threads;
}

}  // namespace lamina::detail::cpu
