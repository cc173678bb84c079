#pragma once

#include <zlib.h>

#include <algorithm>

#include "tests/files/bytes.hpp"

namespace lamina::test {

inline std::string big_endian(std::uint64_t number, int bytes) {
  std::string text = little_endian(number, bytes);
  std::ranges::reverse(text);
  return text;
}

inline std::string idx(int type, const std::vector<std::int64_t>& sizes, const std::string& data) {
  std::string header = big_endian(type << 8 | sizes.size(), 4);
  for (const std::int64_t size : sizes) header += big_endian(size, 4);
  return header + data;
}

inline std::string gzipped(const std::string& bytes) {
  const TemporaryFolder folder;
  gzFile file = gzopen((folder / "file.gz").c_str(), "wb1");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return read_bytes(folder / "file.gz");
}

}  // namespace lamina::test
