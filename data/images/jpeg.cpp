// JPEG through libjpeg-turbo, with the settings that Pillow uses.

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: each needs what comes before it.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/images/decoders.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

/// Each takes a pass over the image, and a few bytes make one.
constexpr int most_scans = 100;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = warn;
    progress_.progress_monitor = [](j_common_ptr common) {
      JpegReader& self = of(common);
      if (self.jpeg_.input_scan_number > most_scans) self.jump("it has over 100 scans");
    };
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  void read(const std::string_view& file, Decoded& image) {
    // libjpeg's errors can't return, and exceptions may not pass through C.
    if (setjmp(failure_) != 0) fail_damaged(cause_.data());  // NOLINT(modernize-avoid-setjmp-longjmp)
    decode(file, image);
  }

 private:
  /// Apart from the `setjmp`, so that the jump can clobber none of its variables.
  [[gnu::noinline]] void decode(std::string_view file, Decoded& image) {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, bytes_in(file), file.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (const jpeg_marker_struct* marker = jpeg_.marker_list; marker != nullptr && image.exif.empty();
         marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with(exif_signature)) image.exif = block;
    }
    image.height = static_cast<int>(jpeg_.image_height);
    image.width = static_cast<int>(jpeg_.image_width);
    image.channels = jpeg_.num_components;
    // Its decoder gives no sign when the data ends early.
    if (jpeg_.arith_code != 0) fail("an arithmetic-coded JPEG can't be read: save it again");
    if (jpeg_.out_color_space == JCS_UNKNOWN) fail("a JPEG with {} channels can't be read", image.channels);
    check_claimed_size(image, file, 8 * 64);  // a block takes at least a bit
    image.allocate();

    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = image.pixels.get() + std::size_t{jpeg_.output_scanline} * image.width * image.channels;
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    if (!has_all_scans()) fail_damaged("scans are missing");
  }

  static JpegReader& of(j_common_ptr common) { return *static_cast<JpegReader*>(common->client_data); }

  [[noreturn]] void jump(std::string_view cause) {
    cause.copy(cause_.data(), cause_.size() - 1);
    std::longjmp(failure_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }
  static void give_up(j_common_ptr common) {
    common->err->format_message(common, of(common).cause_.data());
    of(common).jump({});
  }
  /// After the other warnings, all pixels are still the file's own.
  static void warn(j_common_ptr common, int /*level*/) {
    const int code = common->err->msg_code;
    if (code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC || code == JWRN_HUFF_BAD_CODE) give_up(common);
    if (code == JWRN_JPEG_EOF) of(common).lacks_end_ = true;
  }

  /// A file may end between two scans, which leaves a colour or the detail out.
  bool has_all_scans() const {
    for (int channel = 0; channel < jpeg_.num_components; ++channel) {
      if (jpeg_.comp_info[channel].quant_table == nullptr) return false;
      if (lacks_end_ && jpeg_.coef_bits != nullptr &&
          std::ranges::count(jpeg_.coef_bits[channel], 0) != DCTSIZE2)
        return false;
    }
    return true;
  }

  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf failure_ = {};
  std::array<char, JMSG_LENGTH_MAX> cause_ = {};
  bool lacks_end_ = false;
};

}  // namespace

Decoded decode_jpeg(std::string_view file) {
  Decoded image;
  JpegReader().read(file, image);
  if (image.channels < 4) return image;
  // CMYK is stored inverted, as Photoshop writes it.
  std::uint8_t* const pixels = image.pixels.get();
  for (std::int64_t at = 0; at < std::int64_t{image.height} * image.width; ++at) {
    const int black = pixels[4 * at + 3];
    for (int channel = 0; channel < 3; ++channel)
      pixels[3 * at + channel] = (pixels[4 * at + channel] * black + 127) / 255;
  }
  image.channels = 3;
  return image;
}

}  // namespace lamina::detail
