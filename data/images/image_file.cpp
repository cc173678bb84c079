// Picks a decoder by a file's first bytes, whatever its name.

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstdlib>

#include "data/images/decoders.hpp"
#include "data/images/image_resize.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace detail {
namespace {

void check_length(std::uint64_t bytes) {
  constexpr std::uint64_t most = 1 << 28;
  if (bytes > most) fail("an image file may have {} bytes, but this has {}", most, bytes);
}

/// Without a valid tag, the picture is upright.
int orientation_of(std::string_view block) {
  if (block.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(bytes_in(block), block.size()), exif_data_unref);
  const ExifEntry* tag = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (tag == nullptr || tag->format != EXIF_FORMAT_SHORT || tag->size < 2) return 1;
  const int code = exif_get_short(tag->data, exif_data_get_byte_order(exif.get()));
  return code >= 1 && code <= 8 ? code : 1;
}

}  // namespace

std::string read_image_file(const std::filesystem::path& path) {
  InputFile file(path);
  check_length(file.remaining());
  return file.read_text(file.remaining());
}

Decoded decode(std::string_view file, bool stb_jpeg) {
  if (file.starts_with("\xff\xd8")) return stb_jpeg ? decode_with_stb(file) : decode_jpeg(file);
  if (file.starts_with("RIFF") && file.find("WEBP") == 8) return decode_webp(file);
  for (const std::string_view start : {"\x89PNG\r\n\x1a\n", "BM", "GIF87a", "GIF89a"}) {
    if (file.starts_with(start)) return decode_with_stb(file);
  }
  std::string start(file.substr(0, 12));
  std::ranges::replace_if(start, [](unsigned char letter) { return letter > '~'; }, '?');
  fail("not a JPEG, PNG, WebP, BMP or GIF image: it starts with {}", excerpt(start));
}

Pixels Decoded::view() const { return {pixels.get(), height, width, channels, orientation_of(exif)}; }

void Decoded::allocate() {
  pixels = {static_cast<std::uint8_t*>(std::calloc(height, std::int64_t{width} * channels)), std::free};
  if (!pixels) fail("out of memory for {} by {} pixels", width, height);
}

void check_claimed_size(const Decoded& image, std::string_view file, std::int64_t pixels_per_byte) {
  check_image_size(image.height, image.width);
  if (std::int64_t{image.width} * image.height > std::ssize(file) * pixels_per_byte)
    fail_damaged(fmt::format("{} bytes can't hold {} by {} pixels", file.size(), image.width, image.height));
}

void fail_damaged(std::string_view cause) {
  fail("the image is damaged or cut short{}{}", cause.empty() ? "" : ": ", cause);
}

}  // namespace detail

Tensor decode_image(std::span<const std::byte> contents, const ImageFormat& format) {
  detail::check_length(contents.size());
  const std::string_view file(reinterpret_cast<const char*>(contents.data()), contents.size());
  return detail::formatted(detail::decode(file, format.stb_jpeg).view(), format);
}

Tensor read_image(const std::filesystem::path& path, const ImageFormat& format) {
  return detail::naming_file(path, [&] {
    return detail::formatted(detail::decode(detail::read_image_file(path), format.stb_jpeg).view(), format);
  });
}

Tensor read_image(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    const detail::Decoded image = detail::decode(detail::read_image_file(path));
    return detail::formatted(image.view(), image.view().own_format());
  });
}

}  // namespace lamina
