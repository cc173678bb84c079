#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lamina/data/table.hpp>

namespace lamina::detail {

using RowNumbers = std::span<const std::size_t>;

/// A table's columns by name, and messages that say where a fault is.
class TableColumns {
 public:
  /// Throws unless all rows have one width.
  explicit TableColumns(const Table& table);

  const Table& table() const { return table_; }
  const std::vector<std::string>& names() const { return names_; }
  std::vector<std::size_t> all_rows() const;
  /// The only column with this name, or else the only one that differs just in letter case and spaces.
  std::size_t find(const std::string& name) const;
  /// Throws unless the cell is a number.
  double number(std::size_t row, std::size_t column) const;

  [[noreturn]] void refuse(std::string_view cause) const;
  /// `cause` continues a sentence that starts with the cell's text.
  [[noreturn]] void refuse(std::size_t row, std::size_t column, std::string_view cause) const;

 private:
  const Table& table_;
  std::vector<std::string> names_;
  std::multimap<std::string, std::size_t> by_folded_name_;
};

}  // namespace lamina::detail
