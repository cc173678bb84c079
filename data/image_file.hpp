#pragma once

#include <cstdint>
#include <filesystem>

namespace lamina::detail {

/// Decodes a JPEG or PNG file of exactly this size to `planes`: all the red bytes, then green, then blue.
/// Grey is repeated, and alpha is dropped.
void read_rgb_image(const std::filesystem::path& path, int height, int width, std::uint8_t* planes);

}  // namespace lamina::detail
