#include <lamina/data/mnist.hpp>

#include <array>

#include "data/gzip_file.hpp"
#include "framework/files/file.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina {
namespace {

using detail::fail;
using detail::StoredType;

std::array<std::uint8_t, 4> read_word(detail::GzipFile& file) {
  std::array<std::uint8_t, 4> word{};
  file.read(std::as_writable_bytes(std::span(word)));
  return word;
}

std::string_view type_name(std::uint8_t code) {
  switch (code) {
    case 0x08: return "U8";
    case 0x09: return "I8";
    case 0x0b: return "I16";
    case 0x0c: return "I32";
    case 0x0d: return "F32";
    case 0x0e: return "F64";
    default: fail("not an IDX file: {:#04x} is no element type", code);
  }
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    detail::GzipFile file(path);
    const auto [first, second, code, rank] = read_word(file);
    if (first == 0x1f && second == 0x8b) fail("the file is gzipped twice: run gunzip on it");
    if (first != 0 || second != 0) fail("not an IDX file: it doesn't start with two zero bytes");
    const StoredType& type = detail::stored_type_named(&StoredType::safetensors, type_name(code));
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) {
      std::int64_t size = 0;
      for (const std::uint8_t byte : read_word(file)) size = size << 8 | byte;
      shape.push_back(size);
    }
    file.vouch_for(shape.size() * type.bytes);
    Tensor tensor = detail::read_elements(shape, type, std::endian::big,
                                          [&](std::span<std::byte> bytes) { file.read(bytes); });
    file.expect_end();
    return tensor;
  });
}

}  // namespace lamina
