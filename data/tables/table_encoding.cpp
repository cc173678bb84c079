#include "data/tables/table_encoding.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "data/tables/table_cells.hpp"
#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

constexpr std::size_t max_encoded_numbers = 1'000'000'000;

/// Where each feature is. Columns without names move up when the targets are absent.
std::vector<std::size_t> locate_features(const TableEncoding& encoding, const TableColumns& columns) {
  const std::size_t width = columns.names().size(), full = encoding.numbered_columns;
  const bool by_number = full > 0 && columns.table().columns.empty();
  if (by_number && width != full && width + encoding.targets.size() != full) {
    columns.refuse(
        fmt::format("there are {} columns and no header, but the model needs {}, or {} with targets", width,
                    full - encoding.targets.size(), full));
  }
  std::vector<std::size_t> places;
  std::set<std::size_t> taken;
  for (const ColumnEncoding& feature : encoding.features) {
    std::string name = feature.name;
    if (by_number && width != full) {
      const double number = number_in(name, '.').value_or(0);
      const auto is_before = [&](const ColumnEncoding& target) {
        return number_in(target.name, '.') < number;
      };
      name = fmt::format("{}", number - std::ranges::count_if(encoding.targets, is_before));
    }
    places.push_back(columns.find(name));
    if (!taken.insert(places.back()).second) {
      columns.refuse(fmt::format("{} could be either of two columns that the model needs", excerpt(name)));
    }
  }
  return places;
}

/// For each row the number of its category, or -1.
std::vector<int> categorise(const ColumnEncoding& encoding, const Table& table, RowNumbers rows,
                            std::size_t column) {
  std::map<std::string, int> numbers;
  for (const std::string& category : encoding.categories) numbers.emplace(category, numbers.size());
  std::vector<int> result;
  for (const std::size_t row : rows) {
    const auto found = numbers.find(category_in(table.rows[row][column], table.decimal));
    result.push_back(found == numbers.end() ? -1 : found->second);
  }
  return result;
}

float standardise(const ColumnEncoding& encoding, const TableColumns& columns, std::size_t row,
                  std::size_t column) {
  const auto value = static_cast<float>((columns.number(row, column) - encoding.mean) / encoding.deviation);
  if (!std::isfinite(value)) columns.refuse(row, column, "is too far from the training rows' values");
  return value;
}

Shape matrix(std::size_t rows, std::size_t columns) {
  return Shape{static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)};
}

}  // namespace

std::size_t total_width(const std::vector<ColumnEncoding>& columns) {
  std::size_t width = 0;
  for (const ColumnEncoding& column : columns) width += column.width();
  return width;
}

Tensor TableEncoding::encode_features(const TableColumns& columns, RowNumbers rows) const {
  const std::vector<std::size_t> places = locate_features(*this, columns);
  const std::size_t width = total_width(features);
  if (rows.size() * width > max_encoded_numbers) {
    columns.refuse(fmt::format("{} rows of {} inputs are over {} numbers: drop columns with many categories",
                               rows.size(), width, max_encoded_numbers));
  }
  std::vector<float> values(rows.size() * width);
  std::size_t offset = 0;
  for (std::size_t index = 0; index < features.size(); offset += features[index++].width()) {
    const ColumnEncoding& feature = features[index];
    const std::size_t column = places[index];
    const std::vector<int> categories =
        feature.categories.empty() ? std::vector<int>() : categorise(feature, columns.table(), rows, column);
    for (std::size_t at = 0; at < rows.size(); ++at) {
      float* const inputs = &values[at * width + offset];
      if (!categories.empty()) {
        if (categories[at] >= 0) inputs[categories[at]] = 1;
      } else if (!is_missing(columns.table().rows[rows[at]][column])) {
        inputs[0] = standardise(feature, columns, rows[at], column);
      } else if (feature.marks_missing) {
        inputs[1] = 1;
      }
    }
  }
  return {matrix(rows.size(), width), values};
}

Dataset TableEncoding::encode(const TableColumns& columns, RowNumbers rows) const {
  const Table& table = columns.table();
  if (table.columns.empty() && columns.names().size() < numbered_columns) {
    columns.refuse(fmt::format("rows with targets need {} columns", numbered_columns));
  }
  const Tensor inputs = encode_features(columns, rows);
  if (task == TableTask::classification) {
    const std::size_t column = columns.find(targets[0].name);
    const std::vector<int> classes = categorise(targets[0], table, rows, column);
    const auto unknown = std::ranges::find(classes, -1);
    if (unknown != classes.end())
      columns.refuse(rows[unknown - classes.begin()], column, "is no known class");
    return Dataset(inputs, Tensor(Shape{inputs.shape()[0]}, classes));
  }
  std::vector<float> values(rows.size() * targets.size());
  for (std::size_t index = 0; index < targets.size(); ++index) {
    const std::size_t column = columns.find(targets[index].name);
    for (std::size_t at = 0; at < rows.size(); ++at) {
      const std::optional<double> value = task == TableTask::regression
                                              ? standardise(targets[index], columns, rows[at], column)
                                              : label_in(table.rows[rows[at]][column], table.decimal);
      if (!value) columns.refuse(rows[at], column, "is not a label: 0 or 1, false or true, no or yes");
      values[at * targets.size() + index] = *value;
    }
  }
  return Dataset(inputs, Tensor(matrix(rows.size(), targets.size()), values));
}

}  // namespace lamina::detail
