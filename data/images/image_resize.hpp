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
};

/// Throws unless an image of this size is within the limit.
void check_image_size(std::int64_t height, std::int64_t width);
/// Throws if a field is out of range.
void check_format(const ImageFormat& format);

/// `pixels` in `format`, as a batch of one.
Tensor formatted(Pixels pixels, const ImageFormat& format);

}  // namespace lamina::detail
