#pragma once

// From a file's bytes to rows of cells.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <lamina/data/table.hpp>

namespace lamina::detail {

constexpr std::size_t max_table_columns = 10'000;

struct Record {
  std::int64_t line = 0;
  std::vector<std::string> cells = {};

  /// The number of cells up to the last that isn't empty.
  std::size_t extent() const;
};

struct Records {
  char separator;
  /// Trimmed, and without the empty ones.
  std::vector<Record> rows;
};

Records read_records(const std::filesystem::path& path, const ReadTableOptions& options);

}  // namespace lamina::detail
