#include "data/gzip_file.hpp"

#include <algorithm>
#include <utility>

namespace lamina::detail {
namespace {

constexpr unsigned buffer_bytes = 128 << 10;

[[noreturn]] void fail_truncated(std::uint64_t needed, std::uint64_t left) {
  fail("truncated: {} more bytes are needed, but {} are left", needed, left);
}

/// gzip doesn't record its size reliably, and a small file can expand a thousandfold.
void check_expansion(std::uint64_t expanded, std::uint64_t stored) {
  constexpr std::uint64_t always_allowed = 64 << 20;
  constexpr std::uint64_t largest_ratio = 32;
  if (expanded > std::max(always_allowed, largest_ratio * stored)) {
    fail(
        "{} gzipped bytes would expand to {}, over {} times as many: unless the file is truncated or a bomb, "
        "gunzip it first",
        stored, expanded, largest_ratio);
  }
}

}  // namespace

GzipFile::GzipFile(const std::filesystem::path& path) : file_(path) {
  is_gzip_ = has_input() && input_.starts_with("\x1f\x8b");
  if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) fail("out of memory on cpu: zlib can't start");
}

bool GzipFile::has_input() {
  if (stream_.avail_in == 0) {
    input_ = file_.read_text(std::min<std::uint64_t>(buffer_bytes, file_.remaining()));
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = input_.size();
  }
  return stream_.avail_in > 0;
}

std::size_t GzipFile::read_some(std::span<std::byte> bytes) {
  stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream_.avail_out = bytes.size();
  if (!is_gzip_ && has_input()) {
    const unsigned count = std::min(stream_.avail_in, stream_.avail_out);
    std::copy_n(std::exchange(stream_.next_in, stream_.next_in + count), count, stream_.next_out);
    stream_.avail_in -= count;
    stream_.avail_out -= count;
  }
  // Like gunzip, it passes over padding after the last member.
  while (is_gzip_ && stream_.avail_out > 0 && ((has_input() && *stream_.next_in == 0x1f) || in_member_)) {
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) fail("truncated: the gzip stream stops before its end");
    if (status != Z_OK && status != Z_STREAM_END) fail("the gzip stream is damaged: {}", zError(status));
    in_member_ = status == Z_OK;
    if (!in_member_) inflateReset(&stream_);
  }
  expanded_bytes_ += bytes.size() - stream_.avail_out;
  return bytes.size() - stream_.avail_out;
}

void GzipFile::read(std::span<std::byte> bytes) {
  constexpr std::size_t piece = 1 << 20;
  for (std::size_t done = 0; done < bytes.size();) {
    const std::size_t count = read_some(bytes.subspan(done, std::min(piece, bytes.size() - done)));
    if (count == 0) fail_truncated(bytes.size(), done);
    done += count;
    check_expansion(expanded_bytes_, stored_bytes_ - file_.remaining() - stream_.avail_in);
  }
}

void GzipFile::vouch_for(std::uint64_t bytes) {
  if (!is_gzip_ && bytes > stored_bytes_) fail_truncated(bytes, stored_bytes_ - expanded_bytes_);
  check_expansion(bytes, stored_bytes_);
}

void GzipFile::expect_end() {
  std::byte extra{};
  if (read_some({&extra, 1}) != 0) fail("more bytes follow the data that the header describes");
}

}  // namespace lamina::detail
