#include "data/gzip_file.hpp"

#include <cerrno>
#include <system_error>
#include <vector>

#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

constexpr unsigned buffer_bytes = 128 << 10;

[[noreturn]] void fail_truncated(std::uint64_t needed, std::uint64_t left) {
  fail("truncated: {} more bytes are needed, but {} are left", needed, left);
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
  const std::size_t count = read_some(bytes);
  if (count < bytes.size()) fail_truncated(bytes.size(), count);
}

void GzipFile::vouch_for(std::uint64_t bytes) {
  // gzip doesn't record its size reliably. Counting costs a second pass, so only tall claims pay it.
  constexpr std::uint64_t ordinary_ratio = 16;
  if (bytes <= stored_bytes_ * (gzdirect(file_.get()) ? 1 : ordinary_ratio)) return;
  const z_off_t start = gztell(file_.get());
  std::vector<std::byte> scratch(buffer_bytes);
  for (std::uint64_t seen = 0; seen < bytes;) {
    const std::size_t count = read_some(scratch);
    if (count == 0) fail_truncated(bytes, seen);
    seen += count;
  }
  if (gzseek(file_.get(), start, SEEK_SET) != start) fail("can't read: seeking failed");
}

void GzipFile::expect_end() {
  // If the last read used up the input just as it was satisfied, zlib would not look for the trailer.
  gzclearerr(file_.get());
  std::byte extra{};
  if (read_some({&extra, 1}) != 0) fail("more bytes follow the data that the header describes");
}

}  // namespace lamina::detail
