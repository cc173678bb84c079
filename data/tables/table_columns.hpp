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

/// pandas and R write their row labels first and without a name, which pandas reads as "Unnamed: 0".
inline bool is_index_name(const std::string& name) { return name.empty() || name.starts_with("Unnamed: "); }

/// A table's columns by name, and messages that say where a fault is.
class TableColumns {
 public:
  /// Throws unless all rows have one width.
  explicit TableColumns(const Table& table);

  const Table& table() const { return table_; }
  /// A name that several columns have, and a gap in the header, are numbered: "a #1", "a #2" and "#1".
  const std::vector<std::string>& names() const { return names_; }
  std::vector<std::size_t> all_rows() const;
  /// The only column with this name, or else the only one that differs just in letter case and spaces.
  std::size_t find(const std::string& name) const;
  /// `text`, after the file's name if there is one.
  std::string in_file(std::string_view text) const;
  /// "line 3", or "row 2" for a table that comes from no file.
  std::string place_of(std::size_t row) const;

  [[noreturn]] void refuse(std::string_view cause) const;
  /// All of them in one error, if there are any. Each is the message of an earlier refusal.
  void refuse_all(const std::vector<std::string>& messages) const;
  /// `cause` continues a sentence that starts with the cell's text.
  [[noreturn]] void refuse(std::size_t row, std::size_t column, std::string_view cause) const;

 private:
  const Table& table_;
  std::vector<std::string> names_;
  std::multimap<std::string, std::size_t> by_folded_name_;
};

}  // namespace lamina::detail
