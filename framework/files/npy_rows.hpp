#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "framework/files/file.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina::detail {

/// What an npy file's header says of the elements behind it.
struct NpyArray {
  Shape shape;
  const StoredType* type = nullptr;
  std::endian order = std::endian::little;
  bool fortran_order = false;
};

/// All that remains of `file`.
Tensor read_npy_array(InputFile& file);

/// An open npy file, whose rows any thread may read in any order.
class NpyRows {
 public:
  explicit NpyRows(const std::filesystem::path& path);

  std::int64_t size() const { return array_.shape[0]; }
  Tensor row(std::int64_t index) const;

 private:
  std::filesystem::path path_;
  NpyArray array_;
  std::uint64_t start_ = 0;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace lamina::detail
