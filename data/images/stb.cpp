#include <libexif/exif-utils.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>

#include "data/images/decoders.hpp"
#include "framework/files/file.hpp"

namespace {

/// For each of the decoder's buffers: the data of a small PNG can inflate without end.
thread_local std::size_t largest_buffer = 0;

}  // namespace

// Zeroed, since a damaged JPEG can leave parts unwritten.
#define STBI_MALLOC(bytes) \
  (static_cast<std::size_t>(bytes) <= largest_buffer ? std::calloc(bytes, 1) : nullptr)
#define STBI_REALLOC(memory, bytes) \
  (static_cast<std::size_t>(bytes) <= largest_buffer ? std::realloc(memory, bytes) : nullptr)
#define STBI_FREE std::free
#define STBI_ASSERT(condition) static_cast<void>(0)
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
// Static, so that a program may have a stb_image of its own.
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image.h>

namespace lamina::detail {
namespace {

/// Verifies a PNG's checksums, which stb_image ignores, and returns its EXIF block as a JPEG would hold it.
std::string check_png(std::string_view png) {
  constexpr std::size_t frame = 12;  // a chunk's length, type and checksum
  const auto number = [&](std::size_t at) {
    return exif_get_long(bytes_in(png) + at, EXIF_BYTE_ORDER_MOTOROLA);
  };
  std::string exif;
  png.remove_prefix(png_signature.size());
  for (std::string_view type; type != "IEND"; png.remove_prefix(frame + number(0))) {
    if (png.size() < frame || number(0) > png.size() - frame) fail_damaged();
    type = png.substr(4, 4);
    // Only the chunks with a capital first letter are essential, and editors do get the others wrong.
    if (type[0] < 'a' && crc32(0, bytes_in(type), 4 + number(0)) != number(8 + number(0)))
      fail("the image is damaged: the checksum of its {} chunk is wrong", excerpt(type));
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
    const std::size_t length = exif_get_short(bytes_in(jpeg) + at + 1, EXIF_BYTE_ORDER_MOTOROLA);
    std::string_view segment = jpeg.substr(at + 3, length - 2);
    at += 1 + length;
    if (marker == 0xe1 && exif.empty() && segment.starts_with(exif_signature)) exif = segment;
    while (marker == 0xc4 && !segment.empty()) {
      constexpr std::size_t header = 17;  // the table's number, and how many codes there are of each length
      const std::string_view counts = segment.substr(1, header - 1);
      const std::size_t codes = std::accumulate(bytes_in(counts), bytes_in(counts) + counts.size(), 0);
      if (codes > 256 || header + codes > segment.size()) fail_damaged("bad Huffman table");
      segment.remove_prefix(header + codes);
    }
  }
  fail_damaged();
}

/// stb_image takes missing bytes for zeros. Reading through this shows that it wanted some.
struct Reader {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* reader, char* bytes, int wanted) {
    Reader& self = *static_cast<Reader*>(reader);
    self.ran_out = self.ran_out || (wanted > 0 && self.rest.empty());
    const std::size_t count = self.rest.copy(bytes, wanted);
    self.rest.remove_prefix(count);
    return static_cast<int>(count);
  }
  static void skip(void* reader, int count) {
    std::string_view& rest = static_cast<Reader*>(reader)->rest;
    rest.remove_prefix(std::min<std::size_t>(count, rest.size()));
  }
  static int is_at_end(void* reader) { return static_cast<Reader*>(reader)->rest.empty() ? 1 : 0; }
};

}  // namespace

Decoded decode_with_stb(std::string_view file) {
  const bool png = file.starts_with(png_signature), jpeg = file[0] == '\xff', bmp = file[0] == 'B';
  Decoded image{.exif = png ? check_png(file) : jpeg ? check_jpeg(file) : ""};
  largest_buffer = (1 << 20) + 2 * file.size();
  if (stbi_info_from_memory(bytes_in(file), static_cast<int>(file.size()), &image.width, &image.height,
                            nullptr) == 0)
    fail(
        "the image's header is damaged, or gives too many pixels or a rare coding, such as a BMP's run "
        "lengths");
  // A BMP that is stored from the top down has a negative height.
  image.height = std::max(image.height, -std::max(image.height, -INT_MAX));
  // JPEG spends at least a bit on 64 pixels. Deflate packs at most 1032 bytes into one, and LZW less than
  // 8256.
  check_claimed_size(image, file, 8 * (bmp ? 1 : jpeg ? 64 : 1032));
  // Whole JPEG blocks at 8 bytes a pixel, in a buffer that grows by doubling.
  largest_buffer += std::size_t{16} * (image.width + 32) * (image.height + 32);

  // Unless a BMP has bit masks, a pixel's fourth byte is padding.
  const int wanted = bmp && file.size() > 30 && file[30] == 0 ? 3 : 0;
  Reader reader{file};
  const stbi_io_callbacks callbacks{Reader::read, Reader::skip, Reader::is_at_end};
  image.pixels = {
      stbi_load_from_callbacks(&callbacks, &reader, &image.width, &image.height, &image.channels, wanted),
      stbi_image_free};
  if (!image.pixels || (reader.ran_out && !jpeg)) fail_damaged();
  if (wanted > 0) image.channels = wanted;
  return image;
}

}  // namespace lamina::detail
