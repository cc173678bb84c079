// Images whose pixels are labels.

#include <zlib.h>

#include <algorithm>
#include <map>

#include "data/images/class_folders.hpp"
#include "data/images/decoders.hpp"
#include "data/parallel.hpp"
#include "data/tables/table_cells.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace detail {
namespace {

std::string big_endian(std::uint32_t x) {
  return {static_cast<char>(x >> 24), static_cast<char>(x >> 16), static_cast<char>(x >> 8),
          static_cast<char>(x)};
}

/// A PNG in which each colour of a palette is opaque, and as grey as its position. A damaged one stays
/// damaged.
std::string with_positions_as_greys(std::string_view png) {
  constexpr std::size_t frame = 12;  // a chunk's length, type and checksum
  std::string palette = "PLTE";
  for (int level = 0; level < 256; ++level) palette.append(3, static_cast<char>(level));
  std::string result(png.substr(0, png_signature.size()));
  for (png.remove_prefix(result.size()); png.size() >= frame;) {
    std::size_t length = 0;
    for (const unsigned char byte : png.substr(0, 4)) length = length << 8 | byte;
    const std::string_view chunk = png.substr(0, frame + length), type = png.substr(4, 4);
    if (type == "PLTE")
      result += big_endian(768) + palette + big_endian(crc32(0, bytes_in(palette), palette.size()));
    if (type != "PLTE" && type != "tRNS") result += chunk;
    png.remove_prefix(chunk.size());
  }
  return result;
}

Decoded decode_mask(const std::string& file) {
  constexpr std::size_t bits_at = 24, colour_type_at = 25;
  const bool is_png = file.starts_with(png_signature) && file.size() > colour_type_at;
  if (file.starts_with("\xff\xd8")) fail("a mask can't be a JPEG, which blends its labels");
  if (is_png && file[bits_at] == 16) fail("a mask has labels of 8 bits, but this PNG has 16");
  Decoded mask = decode(is_png && file[colour_type_at] == 3 ? with_positions_as_greys(file) : file);
  for (std::int64_t at = 0; at < std::int64_t{mask.height} * mask.width; ++at) {
    const std::uint8_t* const pixel = mask.pixels.get() + at * mask.channels;
    if ((mask.channels >= 3 && (pixel[0] != pixel[1] || pixel[1] != pixel[2])) ||
        (mask.channels % 2 == 0 && pixel[mask.channels - 1] % 255 != 0))
      fail("a mask must be grey or a PNG with a palette, but pixel ({}, {}) is coloured or translucent",
           at % mask.width, at / mask.width);
  }
  return mask;
}

Tensor labels_of(const Pixels& mask, ImageFormat format) {
  format = {
      .channels = 1, .height = format.height, .width = format.width, .crop = format.crop, .background = 0};
  return formatted(mask, format, true).reshape({1, format.height, format.width});
}

std::array<Tensor, 2> read_pair(const std::filesystem::path& image_path,
                                const std::filesystem::path& mask_path,
                                const std::optional<ImageFormat>& format) {
  const Decoded image = naming_file(
      image_path, [&] { return decode(read_image_file(image_path), format && format->stb_jpeg); });
  return naming_file(mask_path, [&] {
    const Decoded mask = decode_mask(read_image_file(mask_path));
    const ImageFormat own = image.view().own_format(), masks = mask.view().own_format();
    if (own.shape() != masks.shape())
      fail("it is {} by {}, but its image is {} by {}", masks.width, masks.height, own.width, own.height);
    return std::array{formatted(image.view(), format.value_or(own)),
                      labels_of(mask.view(), format.value_or(own))};
  });
}

/// Each image's path, with its mask's.
std::vector<std::array<std::filesystem::path, 2>> list_pairs(const std::filesystem::path& images,
                                                             const std::filesystem::path& masks) {
  const auto name_of = [](const LabelledFile& file, const std::filesystem::path& folder) {
    return folded(file.path.lexically_relative(folder).replace_extension().string());
  };
  std::vector<LabelledFile> pictures, candidates;
  find_images(images, 0, pictures);
  find_images(masks, 0, candidates);
  std::multimap<std::string, std::filesystem::path> by_name;
  for (const LabelledFile& file : candidates) by_name.emplace(name_of(file, masks), file.path);
  // The two may share a folder.
  const bool shared = std::filesystem::equivalent(images, masks);
  std::vector<std::array<std::filesystem::path, 2>> pairs;
  for (const LabelledFile& picture : pictures) {
    std::string name = name_of(picture, images);
    if (shared && name.ends_with("_mask")) continue;
    if (shared || !by_name.contains(name)) name += "_mask";
    if (by_name.count(name) != 1)
      fail("{}: it needs one mask in {}, but has {}", picture.path.string(), masks.string(),
           by_name.count(name));
    pairs.push_back({picture.path, by_name.find(name)->second});
  }
  if (pairs.empty()) fail("{}: it holds no images", images.string());
  return pairs;
}

}  // namespace
}  // namespace detail

Tensor read_mask(const std::filesystem::path& path, const std::optional<ImageFormat>& format) {
  return detail::naming_file(path, [&] {
    const detail::Decoded mask = detail::decode_mask(detail::read_image_file(path));
    return detail::labels_of(mask.view(), format.value_or(mask.view().own_format()));
  });
}

Dataset read_masked_images(const std::filesystem::path& images, const std::filesystem::path& masks,
                           const std::optional<ImageFormat>& format) {
  if (format) detail::check_format(*format);
  const auto pairs = detail::list_pairs(images, masks);
  std::vector<Tensor> fields;
  for (const Tensor& first : detail::read_pair(pairs[0][0], pairs[0][1], format))
    fields.push_back(Tensor::empty(first.shape().erased(0).inserted(0, std::ssize(pairs)), DType::u8));
  detail::for_ranges(std::ssize(pairs), [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t at = first; at < last; ++at) {
      const std::array<Tensor, 2> pair = detail::read_pair(pairs[at][0], pairs[at][1], format);
      if (pair[1].shape().erased(0) != fields[1].shape().erased(0))
        detail::fail("{} and {} differ in size, so give a format", pairs[0][0].string(),
                     pairs[at][0].string());
      for (const int which : {0, 1}) {
        const std::int64_t bytes = pair.at(which).shape().size();
        fields[which]
            .buffer<std::uint8_t>()
            .view(at * bytes, bytes)
            .copy_from(pair.at(which).buffer<std::uint8_t>());
      }
    }
  });
  return Dataset(fields);
}

}  // namespace lamina
