#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <lamina/core/tensor.hpp>

namespace lamina::detail {

/// The file for rows of `width` pixels, each of so many `channels`.
std::string png_of(std::span<const std::uint8_t> pixels, int width, int channels);
/// The file for an image as `write_png` takes it.
std::string png_of(const Tensor& image);

}  // namespace lamina::detail
