#include <webp/decode.h>
#include <webp/demux.h>

#include "data/images/decoders.hpp"

namespace lamina::detail {

Decoded decode_webp(std::string_view file) {
  const WebPData data{bytes_in(file), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!chunks || WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0) fail_damaged();
  Decoded image{.height = static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT)),
                .width = static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
                .channels = (WebPDemuxGetI(chunks.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0 ||
                                    frame.has_alpha != 0
                                ? 4
                                : 3};
  // A plain image of any size takes a few bytes.
  check_claimed_size(image, file, INT32_MAX);
  image.allocate();

  // An animation's first frame may cover only part of the canvas.
  const int pitch = image.channels * image.width;
  const std::size_t start = std::int64_t{frame.y_offset} * pitch + frame.x_offset * image.channels;
  const auto decode = image.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(frame.fragment.bytes, frame.fragment.size, image.pixels.get() + start,
             std::int64_t{image.height} * pitch - start, pitch) == nullptr)
    fail_damaged();

  if (WebPChunkIterator exif{}; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    image.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
    if (!image.exif.starts_with(exif_signature)) image.exif.insert(0, exif_signature);
  }
  return image;
}

}  // namespace lamina::detail
