#include <algorithm>
#include <string_view>

#include "framework/core/fail.hpp"
#include "framework/training/metrics/figures.hpp"

// Static, so that a program may have a stb_image_write of its own.
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

namespace lamina::detail {
namespace {

void append_base64(void* text, void* bytes, int size) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (int at = 0; at < size; at += 3) {
    const int count = std::min(3, size - at);
    int group = 0;
    for (int i = 0; i < count; ++i) group |= static_cast<const std::uint8_t*>(bytes)[at + i] << (16 - 8 * i);
    for (int i = 0; i < 4; ++i)
      static_cast<std::string*>(text)->push_back(i <= count ? digits[(group >> (18 - 6 * i)) & 63] : '=');
  }
}

}  // namespace

std::string png_uri(const std::vector<std::uint8_t>& pixels, int width) {
  std::string uri = "data:image/png;base64,";
  const auto height = static_cast<int>(pixels.size() / 3 / width);
  // It hands over the whole file in one call.
  if (stbi_write_png_to_func(append_base64, &uri, width, height, 3, pixels.data(), 0) == 0)
    fail("there is no memory for a picture of {} by {}", width, height);
  return uri;
}

}  // namespace lamina::detail
