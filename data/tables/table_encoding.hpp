#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <lamina/data/table_encoder.hpp>

#include "data/tables/table_columns.hpp"

namespace lamina::detail {

/// One-hot if it has categories, else a standardised number.
struct ColumnEncoding {
  std::string name = {};
  std::vector<std::string> categories = {};
  double mean = 0;
  double deviation = 1;
  /// A second input is 1 where the number is missing.
  bool marks_missing = false;

  std::size_t width() const { return categories.empty() ? 1 + marks_missing : categories.size(); }
};

struct TableEncoding {
  TableTask task = TableTask::classification;
  std::vector<ColumnEncoding> features = {};
  std::vector<ColumnEncoding> targets = {};
  /// The number of columns in a training table without a header, else 0.
  std::size_t numbered_columns = 0;

  static const TableEncoding& of(const TableEncoder& encoder) { return *encoder.encoding_; }
  TableEncoder encoder() const { return TableEncoder(*this); }
  Tensor encode_features(const TableColumns& columns, RowNumbers rows) const;
  Dataset encode(const TableColumns& columns, RowNumbers rows) const;
};

std::size_t total_width(const std::vector<ColumnEncoding>& columns);

}  // namespace lamina::detail
