#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/tables/table_encoding.hpp"

namespace lamina::detail {

enum class Stated : std::uint8_t { nothing, categorical, numeric };

/// What one column holds, judged from all rows. Its encoding is then fitted to the training rows.
class ColumnSurvey {
 public:
  ColumnSurvey(const TableColumns& columns, std::size_t index, Stated stated, RowNumbers rows,
               const TableOptions& options);

  /// Without statistics or categories.
  const ColumnEncoding& outline() const { return outline_; }
  bool holds_labels() const;
  bool holds_classes() const;
  /// Why it is no use as a feature, if it isn't.
  const char* uselessness() const;
  /// How it is read, if that isn't plain.
  std::optional<std::string> guess() const;

  /// These two throw at the first cell of any row that doesn't fit.
  ColumnEncoding as_number(RowNumbers train) const;
  /// The categories that occur in `known`: numbers by value, then text by its bytes.
  ColumnEncoding as_category(RowNumbers known) const;

 private:
  const std::string& cell(std::size_t row) const { return columns_->table().rows[row][index_]; }
  char decimal() const { return columns_->table().decimal; }
  std::vector<std::size_t> present(RowNumbers rows) const;
  void choose_cells(std::optional<bool> day_first);
  bool holds_identifiers() const;
  /// The row at which it has more categories than is plausible.
  std::optional<std::size_t> too_many_categories() const;

  const TableColumns* columns_;
  std::size_t index_;
  Stated stated_;
  MissingMarks missing_;
  ColumnEncoding outline_;
  /// Those with a value.
  std::vector<std::size_t> rows_;
  /// Whether it is taken as text although most cells are numbers.
  bool mixed_ = false;
};

}  // namespace lamina::detail
