#include "framework/files/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "framework/core/bytes.hpp"
#include "framework/core/ranks.hpp"

namespace lamina::detail {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "files are written in the host's byte order");

void check(bool succeeded, std::string_view action) {
  if (!succeeded) fail("can't {}: {}", action, std::generic_category().message(errno));
}

bool is_writer() {
  const Ranks* ranks = Ranks::current;
  return ranks == nullptr || ranks->own == 0;
}

/// Renaming over a link would replace the link, and leave the file that it names as it was.
fs::path follow_links(fs::path path) {
  constexpr int max_links = 40;
  for (int followed = 0; followed < max_links; ++followed) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / next;
  }
  fail("can't write: the symbolic links form a loop");
}

/// Makes a rename durable. Not every file system can, and the new file is in place either way.
void sync_folder(const fs::path& folder) {
  const int descriptor = ::open((folder / ".").c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

}  // namespace

std::string excerpt(std::string_view text) {
  constexpr std::size_t max_length = 120;
  std::string shown(text.substr(0, max_length));
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, '?');
  return fmt::format("'{}{}'", shown, text.size() > max_length ? "..." : "");
}

std::uint64_t size_of_file(const fs::path& path) {
  struct stat status = {};
  check(::stat(path.c_str(), &status) == 0, "open");
  if (!S_ISREG(status.st_mode)) fail("can't open: not a regular file");
  if (std::string start; status.st_size < 256 && std::getline(std::ifstream(path), start) &&
                         start.starts_with("version https://git-lfs.github.com/spec/"))
    fail("this is a Git LFS pointer, not the file itself: run `git lfs pull`, or download the file");
  return status.st_size;
}

InputFile::InputFile(const fs::path& path) : remaining_(size_of_file(path)) {
  const std::shared_ptr<std::FILE> file =
      std::unique_ptr<std::FILE, CloseFile>(std::fopen(path.c_str(), "rbe"));
  check(file != nullptr, "open");
  read_ = [file](std::uint64_t position, std::span<std::byte> bytes) {
    check(fseeko(file.get(), static_cast<off_t>(position), SEEK_SET) == 0, "read");
    if (std::fread(bytes.data(), bytes.size(), 1, file.get()) == 1) return;
    check(std::feof(file.get()), "read");
    fail("truncated while it was being read");
  };
}

void InputFile::require(std::uint64_t bytes) const {
  if (bytes > remaining_) fail("truncated: {} more bytes are needed, but {} are left", bytes, remaining_);
}

void InputFile::expect_remaining(std::uint64_t bytes) const {
  require(bytes);
  if (bytes < remaining_) fail("{} bytes follow the data that the header describes", remaining_ - bytes);
}

void InputFile::read(std::span<std::byte> bytes) {
  require(bytes.size());
  if (!bytes.empty()) read_(position_, bytes);
  position_ += bytes.size();
  remaining_ -= bytes.size();
}

InputFile InputFile::after(std::uint64_t bytes) const {
  require(bytes);
  InputFile later(remaining_ - bytes, read_);
  later.position_ = position_ + bytes;
  return later;
}

std::string InputFile::read_text(std::uint64_t length) {
  require(length);
  std::string text(length, '\0');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

std::uint64_t InputFile::read_number(int bytes) {
  std::uint64_t number = 0;
  read(std::as_writable_bytes(std::span(&number, 1)).first(bytes));
  return number;
}

Replacement::Replacement(const fs::path& path) : target_(follow_links(path)) {
  struct stat old = {};
  const bool exists = ::stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail("can't write: not a regular file");
  // A name may be taken by another thread, or left over from a killed process that had our id.
  for (int attempt = 0; !file_; ++attempt) {
    temporary_ = target_.parent_path() / fmt::format(".lamina-{}-{}.tmp", ::getpid(), attempt);
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    check(file_ || errno == EEXIST, "write");
  }
  // The lock ends with the process, which tells an abandoned file from one that is being written.
  ::flock(::fileno(file_.get()), LOCK_EX);
  if (exists) ::fchmod(::fileno(file_.get()), old.st_mode & ACCESSPERMS);
}

Replacement::~Replacement() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void Replacement::probe(const fs::path& path) {
  if (is_writer()) naming_file(path, [&] { const Replacement unused(path); });
}

void Replacement::remove_abandoned(const fs::path& path) {
  if (!is_writer()) return;
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(fs::weakly_canonical(path, ignored).parent_path() / ".", ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(".lamina-") || !name.ends_with(".tmp")) continue;
    // An empty one may be about to be locked.
    if (!entry.is_regular_file(ignored) || entry.file_size(ignored) == 0) continue;
    const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(entry.path().c_str(), "r+be"));
    if (file && ::flock(::fileno(file.get()), LOCK_EX | LOCK_NB) == 0) ::unlink(entry.path().c_str());
  }
}

void Replacement::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1, "write");
}

void Replacement::write_number(std::uint64_t number, int bytes) {
  write(std::string_view(reinterpret_cast<const char*>(&number), bytes));
}

void Replacement::write(const Tensor& tensor) {
  const Tensor host = tensor.to(Device::cpu());
  write(std::string_view(reinterpret_cast<const char*>(address_of(host)), bytes_of(host)));
}

void Replacement::commit() {
  check(std::fflush(file_.get()) == 0 && ::fsync(::fileno(file_.get())) == 0, "write");
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0, "write");
  temporary_.clear();
  file_.reset();
  sync_folder(target_.parent_path());
}

void write_file(const fs::path& path, const std::function<void(Replacement&)>& fill) {
  Ranks* const ranks = Ranks::current;
  const auto write = [&] {
    Replacement file(path);
    fill(file);
    if (ranks != nullptr && ranks->broken) fail("it was left as it was, because a step of the job broke off");
    file.commit();
  };
  if (is_writer()) naming_file(path, write);
  if (ranks != nullptr) ranks->await_file(path);
}

}  // namespace lamina::detail
