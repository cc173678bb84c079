// Decoding JPEG and PNG files.

#include <libexif/exif-data.h>
#include <zlib.h>

#include <cstdlib>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>

#include "data/images/image_resize.hpp"
#include "framework/files/file.hpp"

namespace {

/// For each of the decoder's buffers: the data of a small PNG can inflate without end.
thread_local std::size_t largest_buffer = 0;

}  // namespace

// Zeroed, since a damaged JPEG can leave parts unwritten.
#define STBI_MALLOC(bytes) \
  (static_cast<std::size_t>(bytes) <= largest_buffer ? std::calloc(bytes, 1) : nullptr)
#define STBI_REALLOC(memory, bytes) ((bytes) <= largest_buffer ? std::realloc(memory, bytes) : nullptr)
#define STBI_FREE std::free
#define STBI_ASSERT(condition) static_cast<void>(0)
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

namespace lamina {
namespace {

using detail::fail;

constexpr std::string_view png_signature = "\x89PNG\r\n\x1a\n";
constexpr std::string_view exif_signature("Exif\0\0", 6);

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void check_length(std::uint64_t bytes) {
  constexpr std::uint64_t most = 1 << 28;
  if (bytes > most) fail("an image file may have {} bytes, but this has {}", most, bytes);
}

/// Verifies a PNG's checksums, which stb_image ignores, and returns its EXIF block as a JPEG would hold it.
std::string check_png(std::string_view png) {
  constexpr std::size_t frame = 12;  // a chunk's length, type and checksum
  const auto number = [&](std::size_t at) {
    return exif_get_long(bytes_of(png) + at, EXIF_BYTE_ORDER_MOTOROLA);
  };
  std::string exif;
  png.remove_prefix(png_signature.size());
  for (std::string_view type; type != "IEND"; png.remove_prefix(frame + number(0))) {
    if (png.size() < frame || number(0) > png.size() - frame) fail("the image is damaged or cut short");
    type = png.substr(4, 4);
    // Only the chunks with a capital first letter are essential, and editors do get the others wrong.
    if (type[0] < 'a' && crc32(0, bytes_of(type), 4 + number(0)) != number(8 + number(0)))
      fail("the image is damaged: the checksum of its {:?} chunk is wrong", type);
    if (type == "eXIf") exif = std::string(exif_signature).append(png.substr(8, number(0)));
  }
  return exif;
}

/// Checks a JPEG's Huffman tables, which stb_image would write past the end of, and returns its EXIF block.
std::string check_jpeg(std::string_view jpeg) {
  std::string exif;
  for (std::size_t at = 2; (at = jpeg.find('\xff', at)) < jpeg.size() - 1;) {
    const unsigned char marker = jpeg[++at];
    if (marker == 0xd9) return exif;
    if (marker == 0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd7)) continue;  // inside a scan
    if (jpeg.size() - at < 3) break;
    const std::size_t length = exif_get_short(bytes_of(jpeg) + at + 1, EXIF_BYTE_ORDER_MOTOROLA);
    std::string_view segment = jpeg.substr(at + 3, length - 2);
    at += 1 + length;
    if (marker == 0xe1 && exif.empty() && segment.starts_with(exif_signature)) exif = segment;
    while (marker == 0xc4 && !segment.empty()) {
      constexpr std::size_t header = 17;  // the table's number, and how many codes there are of each length
      const std::string_view counts = segment.substr(1, header - 1);
      const std::size_t codes = std::accumulate(bytes_of(counts), bytes_of(counts) + counts.size(), 0);
      if (codes > 256 || header + codes > segment.size())
        fail("the image is damaged or cut short: bad Huffman table");
      segment.remove_prefix(header + codes);
    }
  }
  fail("the image is damaged or cut short");
}

/// Without a valid tag, the picture is upright.
int orientation_of(std::string_view block) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(bytes_of(block), block.size()), exif_data_unref);
  const ExifEntry* tag = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (tag == nullptr || tag->format != EXIF_FORMAT_SHORT || tag->size < 2) return 1;
  const int code = exif_get_short(tag->data, exif_data_get_byte_order(exif.get()));
  return code >= 1 && code <= 8 ? code : 1;
}

}  // namespace

Tensor decode_image(std::span<const std::byte> contents, const ImageFormat& format) {
  check_length(contents.size());
  const std::string_view file(reinterpret_cast<const char*>(contents.data()), contents.size());
  const auto length = static_cast<int>(file.size());
  const bool png = file.starts_with(png_signature);
  if (!png && !file.starts_with("\xff\xd8"))
    fail("not a JPEG or PNG image: it starts with {:?}", file.substr(0, 12));
  const int orientation = orientation_of(png ? check_png(file) : check_jpeg(file));

  int width = 0;
  int height = 0;
  int channels = 0;
  largest_buffer = (1 << 20) + 2 * file.size();
  if (stbi_info_from_memory(bytes_of(file), length, &width, &height, nullptr) == 0)
    fail("the image's header is damaged, or gives too many pixels or a rare coding, such as a 12-bit JPEG's");
  detail::check_image_size(height, width);
  // Deflate packs at most 1032 bytes into one, and JPEG spends at least a bit on 64 pixels.
  if (std::int64_t{width} * height > std::int64_t{length} * 8 * (png ? 1032 : 64))
    fail("the image is damaged or cut short: {} bytes can't hold {} by {} pixels", length, width, height);
  // Whole JPEG blocks at 8 bytes a pixel, in a buffer that grows by doubling.
  largest_buffer += std::size_t{16} * (width + 32) * (height + 32);
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(bytes_of(file), length, &width, &height, &channels, 0), stbi_image_free);
  if (!pixels) fail("the image is damaged or cut short");
  return detail::formatted({pixels.get(), height, width, channels, orientation}, format);
}

Tensor read_image(const std::filesystem::path& path, const ImageFormat& format) {
  return detail::naming_file(path, [&] {
    detail::InputFile file(path);
    check_length(file.remaining());
    const std::string contents = file.read_text(file.remaining());
    return decode_image(std::as_bytes(std::span(contents)), format);
  });
}

}  // namespace lamina
