#pragma once

// Opening, reading and replacing files. Errors give the cause; `naming_file` adds the path.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <lamina/core/tensor.hpp>

#include "framework/core/fail.hpp"

namespace lamina::detail {

/// Calls `function`, and puts `path` in front of any `Error` that it throws.
template <class Function>
auto naming_file(const std::filesystem::path& path, const Function& function) {
  try {
    return function();
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

/// Text from a file, made fit for a one-line message: quoted, short and without control characters.
std::string excerpt(std::string_view text);

/// Throws unless `path` is a regular file, and not just Git LFS's pointer to one.
std::uint64_t size_of_file(const std::filesystem::path& path);

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// A regular file, or one inside an archive, read from front to back.
class InputFile {
 public:
  /// It fills the bytes from that position on, or throws.
  using Read = std::function<void(std::uint64_t position, std::span<std::byte>)>;

  explicit InputFile(const std::filesystem::path& path);
  InputFile(std::uint64_t size, Read read) : remaining_(size), read_(std::move(read)) {}

  std::uint64_t remaining() const { return remaining_; }
  void read(std::span<std::byte> bytes);
  std::string read_text(std::uint64_t length);
  /// A little-endian unsigned number of at most 8 bytes.
  std::uint64_t read_number(int bytes);
  /// Of a regular file: another reader, which starts so many `bytes` further on.
  InputFile after(std::uint64_t bytes) const;
  /// Throws unless exactly `bytes` are left.
  void expect_remaining(std::uint64_t bytes) const;

 private:
  void require(std::uint64_t bytes) const;

  std::uint64_t position_ = 0;
  std::uint64_t remaining_;
  Read read_;
};

/// New contents for a file. Until `commit` returns, even after a crash, the old ones are intact.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  /// Throws, naming `path`, if it can't be replaced.
  static void probe(const std::filesystem::path& path);
  /// Removes the unfinished files that killed processes left beside `path`.
  static void remove_abandoned(const std::filesystem::path& path);

  void write(std::string_view bytes);
  /// A little-endian unsigned number of at most 8 bytes.
  void write_number(std::uint64_t number, int bytes);
  /// The elements of a tensor on any device, little-endian.
  void write(const Tensor& tensor);
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

/// Replaces `path` by what `fill` writes, and names it in any error. In a job only rank 0 does, and the
/// others wait for it.
void write_file(const std::filesystem::path& path, const std::function<void(Replacement&)>& fill);

}  // namespace lamina::detail
