#include "data/image_file.hpp"

#include <cstdlib>
#include <memory>

#include "framework/files/file.hpp"

namespace {

/// For a file and for each of the decoder's buffers: a small PNG can inflate without end.
constexpr std::size_t most_bytes = 16 << 20;

void* reallocate(void* memory, std::size_t bytes) {
  return bytes <= most_bytes ? std::realloc(memory, bytes) : nullptr;
}

}  // namespace

#define STBI_MALLOC(bytes) reallocate(nullptr, bytes)
#define STBI_REALLOC reallocate
#define STBI_FREE std::free
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
// Static, so that a program may have a stb_image of its own.
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image.h>

namespace lamina::detail {

void read_rgb_image(const std::filesystem::path& path, int height, int width, std::uint8_t* planes) {
  naming_file(path, [&] {
    InputFile file(path);
    if (file.remaining() > most_bytes)
      fail("an image file may have {} bytes, but this has {}", most_bytes, file.remaining());
    const std::string contents = file.read_text(file.remaining());
    const auto* bytes = reinterpret_cast<const stbi_uc*>(contents.data());
    const auto size = static_cast<int>(contents.size());

    int columns = 0;
    int rows = 0;
    const auto check_size = [&] {
      if (columns != width || rows != height)
        fail("the image is {} wide and {} high, but must be {} by {}", columns, rows, width, height);
    };
    if (stbi_info_from_memory(bytes, size, &columns, &rows, nullptr) == 0)
      fail("not a JPEG or PNG image, or its header is damaged");
    check_size();
    constexpr int channels = 3;
    const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
        stbi_load_from_memory(bytes, size, &columns, &rows, nullptr, channels), stbi_image_free);
    if (!pixels) fail("the image is damaged or cut short: {}", excerpt(stbi_failure_reason()));
    check_size();

    for (int channel = 0; channel < channels; ++channel) {
      for (int pixel = 0; pixel < height * width; ++pixel)
        *planes++ = pixels.get()[pixel * channels + channel];
    }
  });
}

}  // namespace lamina::detail
