#include <lamina/files/npy.hpp>

#include <minizip/unzip.h>

#include <algorithm>
#include <fstream>

#include "framework/files/npy_rows.hpp"

namespace lamina {
namespace {

using detail::fail;

void check_archive(bool succeeded) {
  if (!succeeded) fail("the archive is damaged or cut short");
}

/// minizip reads zeros in place of a last record that is cut short, and may then find no arrays.
bool has_last_record(const std::filesystem::path& path, std::streamoff comment_bytes) {
  std::string signature(4, '\0');
  std::ifstream(path, std::ios::binary).seekg(-22 - comment_bytes, std::ios::end).read(signature.data(), 4);
  return signature == "PK\5\6";
}

Tensor read_member(unzFile archive, const unz_file_info64& member) {
  if ((member.flag & 1U) != 0 || (member.compression_method != 0 && member.compression_method != 8))
    fail("it is encrypted, or neither stored nor deflated");
  check_archive(unzOpenCurrentFile(archive) == UNZ_OK);
  detail::InputFile file(
      member.uncompressed_size, [&](std::uint64_t /*position*/, std::span<std::byte> bytes) {
        for (int count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
          count = unzReadCurrentFile(archive, bytes.data(), std::min<std::size_t>(bytes.size(), 1 << 30));
          check_archive(count > 0);
        }
      });
  const Tensor array = detail::read_npy_array(file);
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail("its checksum is wrong, so the archive is damaged");
  return array;
}

}  // namespace

std::map<std::string, Tensor> read_npz(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    // Deflate packs at most 1032 bytes into one.
    std::uint64_t room = 1032 * detail::size_of_file(path);
    const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
    if (!archive) fail("not an npz file, or one that is cut short");
    unz_global_info64 whole{};
    check_archive(unzGetGlobalInfo64(archive.get(), &whole) == UNZ_OK &&
                  has_last_record(path, whole.size_comment));
    std::map<std::string, Tensor> arrays;
    std::string buffer(1 << 16, '\0');
    for (std::uint64_t number = 0; number < whole.number_entry; ++number) {
      unz_file_info64 member{};
      check_archive((number == 0 ? unzGoToFirstFile : unzGoToNextFile)(archive.get()) == UNZ_OK &&
                    unzGetCurrentFileInfo64(archive.get(), &member, buffer.data(), buffer.size() - 1, nullptr,
                                            0, nullptr, 0) == UNZ_OK &&
                    member.uncompressed_size <= room);
      room -= member.uncompressed_size;
      std::string name = buffer.substr(0, member.size_filename);
      if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
      if (name.ends_with(".npy")) name.resize(name.size() - 4);
      try {
        if (!arrays.emplace(name, read_member(archive.get(), member)).second) fail("it is there twice");
      } catch (const Error& error) {
        fail("array {}: {}", detail::excerpt(name), error.what());
      }
    }
    return arrays;
  });
}

}  // namespace lamina
