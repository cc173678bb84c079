#pragma once

#include <cstdint>

#include <lamina/data/images.hpp>

namespace lamina::detail {

/// Decoded bytes, row after row, with each pixel's channels together: grey or RGB, and then any alpha.
struct Pixels {
  const std::uint8_t* data;
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  /// EXIF's code for how the picture was stored. 1 is upright.
  int orientation = 1;

  /// The format that changes nothing, but to turn them upright.
  ImageFormat own_format() const {
    const bool sideways = orientation > 4;
    return {3, static_cast<int>(sideways ? width : height), static_cast<int>(sideways ? height : width)};
  }
};

/// Throws unless an image of this size is within the limit.
void check_image_size(std::int64_t height, std::int64_t width);
/// Throws if a field is out of range.
void check_format(const ImageFormat& format);

/// `pixels` in `format`, as a batch of one. `nearest` blends none.
Tensor formatted(Pixels pixels, const ImageFormat& format, bool nearest = false);

}  // namespace lamina::detail
