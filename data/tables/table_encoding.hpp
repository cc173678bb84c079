#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <lamina/data/table_encoder.hpp>

#include "data/tables/table_cells.hpp"
#include "data/tables/table_columns.hpp"

namespace lamina::detail {

enum class Cells : std::uint8_t { text, numbers, dates, dates_day_first, dates_month_first };

/// One-hot if it has categories, else a standardised number.
struct ColumnEncoding {
  std::string name = {};
  std::vector<std::string> categories = {};
  double mean = 0;
  double deviation = 1;
  /// A second input is 1 where the number is missing.
  bool marks_missing = false;
  Cells cells = Cells::numbers;
  /// That of its numbers, if any had one.
  std::string unit = {};

  std::size_t width() const { return categories.empty() ? 1 + marks_missing : categories.size(); }
  /// The number or the date in a cell.
  std::optional<double> read(std::string_view cell, char decimal) const;
  /// The same, but it throws if there is none.
  double number(const TableColumns& columns, std::size_t row, std::size_t column) const;
};

/// A model's inputs, kept as the one entry of each feature that isn't 0.
struct SparseRows {
  struct Entry {
    int position = 0;
    float value = 0;
  };
  std::size_t features;
  std::size_t width;
  std::vector<Entry> entries;

  std::size_t size() const { return entries.size() / features; }
  Tensor dense(std::size_t first, std::size_t count) const;
};

struct TableEncoding {
  TableTask task = TableTask::classification;
  std::vector<ColumnEncoding> features = {};
  std::vector<ColumnEncoding> targets = {};
  /// The number of columns in a training table without a header, else 0.
  std::size_t numbered_columns = 0;
  /// With the version, which also fixes the other rules for cells.
  MissingMarks missing = {};

  static const TableEncoding& of(const TableEncoder& encoder) { return *encoder.encoding_; }
  TableEncoder encoder() const { return TableEncoder(*this); }
  bool lacks(const ColumnEncoding& column, std::string_view cell) const {
    return missing(cell, column.cells != Cells::text);
  }
  /// Empty if the cell is missing.
  std::string category(const ColumnEncoding& column, std::string_view cell, char decimal) const {
    return lacks(column, cell) ? std::string() : category_in(cell, decimal);
  }
  /// `notify` is told of categories that training didn't have.
  SparseRows encode_features(const TableColumns& columns, RowNumbers rows, const TableNotify& notify) const;
  Dataset encode(const TableColumns& columns, RowNumbers rows, const TableNotify& notify) const;
};

/// Through `notify`, or else as a line on standard error.
void tell(const TableNotify& notify, const std::string& notice);
std::size_t total_width(const std::vector<ColumnEncoding>& columns);

}  // namespace lamina::detail
