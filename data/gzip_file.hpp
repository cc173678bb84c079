#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "framework/files/file.hpp"

namespace lamina::detail {

/// A regular file, gzipped or not, read from front to back. zlib's own `gzread` can't tell, in every
/// version, a whole file from one that lacks its trailer.
class GzipFile {
 public:
  explicit GzipFile(const std::filesystem::path& path);
  GzipFile(const GzipFile&) = delete;
  GzipFile& operator=(const GzipFile&) = delete;
  ~GzipFile() { inflateEnd(&stream_); }

  void read(std::span<std::byte> bytes);
  /// Call before allocating `bytes` on a header's word. Throws if the file can't plausibly hold them.
  void vouch_for(std::uint64_t bytes);
  /// Throws unless the data ends here and its checksum is right.
  void expect_end();

 private:
  std::size_t read_some(std::span<std::byte> bytes);
  bool has_input();

  InputFile file_;
  std::uint64_t stored_bytes_ = file_.remaining();
  std::uint64_t expanded_bytes_ = 0;
  std::string input_;
  z_stream stream_ = {};
  bool is_gzip_ = false;
  bool in_member_ = false;
};

}  // namespace lamina::detail
