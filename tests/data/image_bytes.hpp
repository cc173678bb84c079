#pragma once

// Image files: PNG of every kind, written byte by byte, and Pillow's of the other formats.

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <lamina/files/safetensors.hpp>

namespace lamina::test {

inline void write_file(const std::filesystem::path& path, const std::string& contents) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
}

inline std::string high_first(std::uint32_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> 8 * bytes);
  return text;
}

inline std::string chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return high_first(data.size(), 4) + body +
         high_first(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()), 4);
}

enum class Colour : char { grey = 0, rgb = 2, palette = 3, grey_alpha = 4, rgba = 6 };

/// `rows` are as stored, each after its filter's byte.
inline std::string png_of_rows(int width, int height, Colour colour, const std::string& rows,
                               const std::string& chunks = "", char bits = 8) {
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(rows.data()),
           rows.size());
  const std::string header =
      high_first(width, 4) + high_first(height, 4) + bits + static_cast<char>(colour) + high_first(0, 3);
  return "\x89PNG\r\n\x1a\n" + chunk("IHDR", header) + chunks + chunk("IDAT", packed.substr(0, size)) +
         chunk("IEND", "");
}

inline std::string png(int width, int height, Colour colour, const std::vector<int>& levels,
                       const std::string& chunks = "", char bits = 8) {
  std::string rows;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    if (i % (levels.size() / height) == 0) rows += '\0';
    rows += high_first(levels[i], bits / 8);
  }
  return png_of_rows(width, height, colour, rows, chunks, bits);
}

struct SavedImage {
  std::string file;
  Tensor pixels;
};

/// Those of make_formats.py, whose names start with the format.
inline std::map<std::string, SavedImage> saved_images() {
  const auto tensors = read_safetensors("tests/data/fixtures/formats.safetensors").tensors;
  std::map<std::string, SavedImage> images;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(".pixels")) continue;
    const std::vector<std::uint8_t> bytes = tensor.to_vector<std::uint8_t>();
    images[name] = {{bytes.begin(), bytes.end()}, tensors.at(name + ".pixels")};
  }
  return images;
}

}  // namespace lamina::test
