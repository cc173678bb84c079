#include "data/gzip_file.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "framework/files/file.hpp"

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

GzipFile::GzipFile(const std::filesystem::path& path)
    : stored_bytes_(size_of_file(path)), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) fail("can't open: {}", std::generic_category().message(errno));
  gzbuffer(file_.get(), buffer_bytes);
}

std::size_t GzipFile::read_some(std::span<std::byte> bytes) {
  const std::size_t count = gzfread(bytes.data(), 1, bytes.size(), file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_BUF_ERROR) fail("truncated: the gzip stream stops before its end");
  if (status == Z_ERRNO) fail("can't read: {}", std::generic_category().message(errno));
  if (status != Z_OK) fail("the gzip stream is damaged: {}", zError(status));
  return count;
}

void GzipFile::read(std::span<std::byte> bytes) {
  constexpr std::size_t piece = 1 << 20;
  for (std::size_t done = 0; done < bytes.size();) {
    const std::size_t count = read_some(bytes.subspan(done, std::min(piece, bytes.size() - done)));
    if (count == 0) fail_truncated(bytes.size(), done);
    done += count;
    check_expansion(gztell(file_.get()), gzoffset(file_.get()));
  }
}

void GzipFile::vouch_for(std::uint64_t bytes) {
  if (gzdirect(file_.get()) && bytes > stored_bytes_)
    fail_truncated(bytes, stored_bytes_ - gztell(file_.get()));
  check_expansion(bytes, stored_bytes_);
}

void GzipFile::expect_end() {
  // If the last read used up the input just as it was satisfied, zlib would not look for the trailer.
  gzclearerr(file_.get());
  std::byte extra{};
  if (read_some({&extra, 1}) != 0) fail("more bytes follow the data that the header describes");
}

}  // namespace lamina::detail
