#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace lamina::detail {

/// A regular file, gzipped or not, read from front to back.
class GzipFile {
 public:
  explicit GzipFile(const std::filesystem::path& path);

  void read(std::span<std::byte> bytes);
  /// Call before allocating `bytes` on a header's word. Throws if the file can't plausibly hold them.
  void vouch_for(std::uint64_t bytes);
  /// Throws unless the data ends here and its checksum is right.
  void expect_end();

 private:
  std::size_t read_some(std::span<std::byte> bytes);

  std::uint64_t stored_bytes_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace lamina::detail
