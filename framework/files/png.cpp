#include "framework/files/png.hpp"

#include <algorithm>
#include <cmath>

#include <lamina/files/png.hpp>

#include "framework/files/file.hpp"

// Static, so that a program may have a stb_image_write of its own.
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

namespace lamina {

std::string detail::png_of(std::span<const std::uint8_t> pixels, int width, int channels) {
  std::string file;
  const auto append = [](void* text, void* bytes, int size) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), size);
  };
  const auto height = static_cast<int>(pixels.size() / channels / width);
  if (stbi_write_png_to_func(append, &file, width, height, channels, pixels.data(), 0) == 0)
    fail("there is no memory for a picture of {} by {}", width, height);
  return file;
}

std::string detail::png_of(const Tensor& image) {
  Shape shape = image.shape();
  if (shape.rank() == 2) shape = shape.inserted(0, 1);
  if (shape.rank() == 4 && shape[0] == 1) shape = shape.erased(0);
  // stb counts bytes in an int.
  if (shape.rank() != 3 || shape[0] > 4 || shape.size() == 0 || shape.size() > 1 << 28)
    fail(
        "an image must be [height, width] or [1 to 4 channels, height, width], with 1 to 2^28 values, not {}",
        image.shape());
  const bool is_share = is_real(image.dtype()) || image.dtype() == DType::boolean;
  const std::int64_t area = shape[1] * shape[2];
  std::vector<std::uint8_t> pixels(shape.size());
  for (std::int64_t at = 0; const float value : image.to_vector<float>()) {
    const float level = is_share ? std::round(255 * std::clamp(value, 0.0F, 1.0F)) : value;
    if (!(level >= 0 && level <= 255)) fail("an image can't hold the value {}", value);
    pixels[at % area * shape[0] + at / area] = static_cast<std::uint8_t>(level);
    ++at;
  }
  return png_of(pixels, static_cast<int>(shape[2]), static_cast<int>(shape[0]));
}

void write_png(const std::filesystem::path& path, const Tensor& image) {
  detail::write_file(path, [&](detail::Replacement& file) { file.write(detail::png_of(image)); });
}

}  // namespace lamina
