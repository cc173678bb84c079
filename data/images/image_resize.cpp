// From decoded pixels to a network's input. The arithmetic is Pillow's, so that weights from PyTorch see the
// bytes that they were trained on. Saved models rely on it too: it must never change.

#include "data/images/image_resize.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <lamina/data/augment.hpp>
#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr int fraction_bits = 22;

/// One channel, in any orientation.
struct Plane {
  const std::uint8_t* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// A result is the sum of the levels from `first` on, times these fixed-point weights.
struct Taps {
  std::int64_t first;
  std::vector<int> weights = {};
};

double filter(double distance, bool bicubic) {
  const double x = std::abs(distance);
  if (!bicubic) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// For the middle `kept` results of resizing a line of `size` pixels to `resized`.
std::vector<Taps> taps_of(std::int64_t size, std::int64_t resized, std::int64_t kept, bool bicubic,
                          bool nearest) {
  const double step = static_cast<double>(size) / resized;
  const double support = std::max(step, 1.0);  // shrinking widens the filter, which is the antialiasing
  const double reach = support * (bicubic ? 2 : 1);
  const double margin = std::nearbyint((resized - kept) / 2.0);
  std::vector<Taps> all;
  for (std::int64_t result = 0; result < kept; ++result) {
    const double centre = (margin + result + 0.5) * step;
    if (nearest) {
      all.push_back({static_cast<std::int64_t>(centre), {1 << fraction_bits}});
      continue;
    }
    Taps& taps = all.emplace_back(Taps{std::max<std::int64_t>(std::floor(centre - reach + 0.5), 0)});
    std::vector<double> weights;
    for (std::int64_t i = taps.first; i < std::min<std::int64_t>(std::floor(centre + reach + 0.5), size); ++i)
      weights.push_back(filter((i - centre + 0.5) / support, bicubic));
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      taps.weights.push_back(std::lround(weight / sum * (1 << fraction_bits)));
  }
  return all;
}

/// Resizes each row of `plane`, and writes it as a column. Done twice, that resizes an image.
void resize_rows(const Plane& plane, std::int64_t rows, const std::vector<Taps>& columns, std::uint8_t* out) {
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t to = row;
    for (const Taps& taps : columns) {
      std::int64_t from = row * plane.row_step + taps.first * plane.column_step;
      int sum = 1 << (fraction_bits - 1);
      for (const int weight : taps.weights) {
        sum += weight * plane.data[from];
        from += plane.column_step;
      }
      out[to] = std::clamp(sum >> fraction_bits, 0, 255);
      to += rows;
    }
  }
}

/// The first `channels` channels of `pixels`, laid over the background, and made grey if that is just one.
std::vector<std::uint8_t> flattened(const Pixels& pixels, std::int64_t channels, int background) {
  std::vector<std::uint8_t> flat(pixels.height * pixels.width * channels);
  const std::uint8_t* pixel = pixels.data;
  for (std::size_t i = 0; i < flat.size(); i += channels, pixel += pixels.channels) {
    const int alpha = pixels.channels % 2 == 0 ? pixel[pixels.channels - 1] : 255;
    const auto level = [&](int channel) {
      return (pixel[channel] * alpha + background * (255 - alpha) + 127) / 255;
    };
    if (channels == 1 && pixels.channels >= 3) {
      flat[i] = (19595 * level(0) + 38470 * level(1) + 7471 * level(2) + 32768) >> 16;
    } else {
      for (int channel = 0; channel < channels; ++channel) flat[i + channel] = level(channel);
    }
  }
  return flat;
}

/// The first channel as it should be seen. Swaps the height and width of a picture that lies on its side.
Plane turn_upright(Pixels& pixels) {
  Plane plane{pixels.data, pixels.width * pixels.channels, pixels.channels};
  const int code = pixels.orientation - 1;
  if (code >= 4) {
    std::swap(plane.row_step, plane.column_step);
    std::swap(pixels.height, pixels.width);
  }
  const auto mirror = [&](std::int64_t& step, std::int64_t size) {
    plane.data += step * (size - 1);
    step = -step;
  };
  if (code % 4 == 1 || code % 4 == 2) mirror(plane.column_step, pixels.width);
  if (code % 4 >= 2) mirror(plane.row_step, pixels.height);
  return plane;
}

}  // namespace

void check_image_size(std::int64_t height, std::int64_t width) {
  constexpr std::int64_t most = 1 << 27;
  if (height < 1 || width < 1 || height > most / width)
    fail("an image may have 1 to {} pixels, but this is {} wide and {} high", most, width, height);
}

void check_format(const ImageFormat& format) {
  constexpr int longest = 8192;
  if (format.channels != 1 && format.channels != 3)
    fail("image format: there must be 1 or 3 channels, not {}", format.channels);
  if (std::min(format.height, format.width) < 1 || std::max(format.height, format.width) > longest)
    fail("image format: the sides must be from 1 to {}, not {} and {}", longest, format.height, format.width);
  if (std::isnan(format.crop) || format.crop < 0.01 || format.crop > 1)
    fail("image format: the crop must be from 0.01 to 1, not {}", format.crop);
  if (format.background < 0 || format.background > 255)
    fail("image format: the background must be from 0 to 255, not {}", format.background);
  const auto fits = [&](const std::vector<double>& numbers, double bound) {
    return (numbers.size() == 1 || std::ssize(numbers) == format.channels) &&
           std::ranges::all_of(numbers,
                               [&](double number) { return std::isfinite(number) && number > bound; });
  };
  if (!fits(format.mean, -HUGE_VAL) || !fits(format.deviation, 0)) {
    fail(
        "image format: it needs a finite mean and a positive deviation for each channel or for all, not {} "
        "and {}",
        format.mean, format.deviation);
  }
}

Tensor formatted(Pixels pixels, const ImageFormat& format, bool nearest) {
  check_format(format);
  const std::int64_t channels = pixels.channels >= 3 ? format.channels : 1;
  std::vector<std::uint8_t> flat;
  if (channels != pixels.channels) {
    flat = flattened(pixels, channels, format.background);
    pixels.data = flat.data();
    pixels.channels = channels;
  }
  const Plane plane = turn_upright(pixels);

  const auto height = static_cast<std::int64_t>(format.height / format.crop);
  const auto width = static_cast<std::int64_t>(format.width / format.crop);
  const std::vector<Taps> across =
      taps_of(pixels.width, std::max(width, height * pixels.width / pixels.height), format.width,
              format.bicubic, nearest);
  std::vector<Taps> down = taps_of(pixels.height, std::max(height, width * pixels.height / pixels.width),
                                   format.height, format.bicubic, nearest);
  // Only the rows under the crop are resized.
  const std::int64_t top = down.front().first;
  for (Taps& taps : down) taps.first -= top;
  const std::int64_t rows = down.back().first + std::ssize(down.back().weights);

  Tensor image = Tensor::empty(format.shape().inserted(0, 1), DType::u8);
  std::vector<std::uint8_t> columns(rows * format.width);
  for (int channel = 0; channel < format.channels; ++channel) {
    if (channel < channels) {  // grey is repeated
      resize_rows({plane.data + top * plane.row_step + channel, plane.row_step, plane.column_step}, rows,
                  across, columns.data());
    }
    resize_rows({columns.data(), rows, 1}, format.width, down,
                image.buffer<std::uint8_t>().data() + channel * format.height * format.width);
  }
  return image;
}

}  // namespace detail

Tensor prepare_image(const Tensor& pixels, const ImageFormat& format) {
  const Shape shape = pixels.shape().rank() == 2 ? pixels.shape().inserted(2, 1) : pixels.shape();
  if (pixels.dtype() != DType::u8 || shape.rank() != 3 || shape[2] < 1 || shape[2] > 4) {
    detail::fail("prepare_image: expected u8 [height, width] or [height, width, 1 to 4], not {} {}",
                 pixels.dtype(), pixels.shape());
  }
  detail::check_image_size(shape[0], shape[1]);
  const Tensor host = pixels.to(Device::cpu());
  return detail::formatted({host.buffer<std::uint8_t>().data(), shape[0], shape[1], shape[2]}, format);
}

Value detail::ScalePixels::operator()(Scope& /*self*/, Value bytes) const {
  return normalize(normalize(bytes, {0}, {255}), format.mean, format.deviation);
}

detail::ScalePixels scale_pixels(const ImageFormat& format) {
  detail::check_format(format);
  return {format};
}

}  // namespace lamina
