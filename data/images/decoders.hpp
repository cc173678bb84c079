#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "data/images/image_resize.hpp"

namespace lamina::detail {

/// A file's first frame: rows of grey or RGB, and then any alpha.
struct Decoded {
  std::shared_ptr<std::uint8_t> pixels = nullptr;
  int height = 0;
  int width = 0;
  int channels = 0;
  /// As a JPEG holds it, with `exif_signature` in front.
  std::string exif = {};

  /// Zeroed pages, which cost nothing until the decoder reaches them.
  void allocate();
  Pixels view() const;
};

inline constexpr std::string_view png_signature = "\x89PNG\r\n\x1a\n";
inline constexpr std::string_view exif_signature("Exif\0\0", 6);

inline const unsigned char* bytes_in(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// Throws past the limit on pixels, or if `file` would have to hold more than `pixels_per_byte` in each byte.
void check_claimed_size(const Decoded& image, std::string_view file, std::int64_t pixels_per_byte);
[[noreturn]] void fail_damaged(std::string_view cause = {});

/// An image file's bytes.
std::string read_image_file(const std::filesystem::path& path);
/// Picks a decoder by the first bytes.
Decoded decode(std::string_view file, bool stb_jpeg = false);
Decoded decode_jpeg(std::string_view file);
Decoded decode_webp(std::string_view file);
/// PNG, BMP and GIF, and JPEG for version 1 of image descriptions.
Decoded decode_with_stb(std::string_view file);

}  // namespace lamina::detail
