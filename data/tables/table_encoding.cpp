#include "data/tables/table_encoding.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <set>

#include "framework/files/file.hpp"
#include "framework/training/feeding/samples.hpp"

namespace lamina::detail {
namespace {

constexpr std::size_t max_encoded_numbers = 1'000'000'000;
/// A larger set that is mostly zeros is expanded a sample at a time.
constexpr std::size_t max_dense_numbers = 1 << 22;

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
std::vector<int> categorise(const TableEncoding& table, const ColumnEncoding& encoding,
                            const TableColumns& columns, RowNumbers rows, std::size_t column) {
  std::map<std::string, int> exact, loose;
  for (const std::string& category : encoding.categories) {
    if (const auto [entry, is_new] = loose.emplace(loosened(category), exact.size()); !is_new)
      entry->second = -1;
    exact.emplace(category, exact.size());
  }
  std::vector<int> result;
  for (const std::size_t row : rows) {
    const std::string& cell = columns.table().rows[row][column];
    const std::string category = table.category(encoding, cell, columns.table().decimal);
    const auto [entry, is_new] = exact.try_emplace(category, -1);
    if (is_new && table.missing.version > 1 && loose.contains(loosened(category)))
      entry->second = loose[loosened(category)];
    result.push_back(entry->second);
  }
  return result;
}

float standardise(const ColumnEncoding& encoding, const TableColumns& columns, std::size_t row,
                  std::size_t column) {
  const auto value =
      static_cast<float>((encoding.number(columns, row, column) - encoding.mean) / encoding.deviation);
  if (!std::isfinite(value)) columns.refuse(row, column, "is too far from the training rows' values");
  return value;
}

Shape matrix(std::size_t rows, std::size_t columns) {
  return Shape{static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)};
}

class SparseSamples final : public Source {
 public:
  SparseSamples(SparseRows inputs, Tensor targets)
      : inputs_(std::move(inputs)), targets_(std::move(targets)) {}

  std::int64_t size() const override { return targets_.shape()[0]; }
  std::vector<Tensor> sample(std::int64_t index) const override {
    const Tensor row = inputs_.dense(index, 1);
    return {row.reshape(row.shape().erased(0)), targets_.rows(index, 1).reshape(targets_.shape().erased(0))};
  }

 private:
  SparseRows inputs_;
  Tensor targets_;
};

Dataset dataset_of(SparseRows inputs, const Tensor& targets) {
  if (inputs.size() * inputs.width <= max_dense_numbers || inputs.width <= 4 * inputs.features)
    return Dataset(inputs.dense(0, inputs.size()), targets);
  return Samples::read_on_demand(std::make_shared<SparseSamples>(std::move(inputs), targets));
}

}  // namespace

std::optional<double> ColumnEncoding::read(std::string_view cell, char decimal) const {
  if (cells >= Cells::dates)
    return date_in(cell,
                   cells == Cells::dates ? std::nullopt : std::optional(cells == Cells::dates_day_first));
  const std::optional<Quantity> found = quantity_in(cell, decimal);
  // Beside percentages, a bare 5 could be 5% or 500%.
  const bool fits =
      found && (found->unit == unit || (found->unit.empty() && (unit != "%" || found->value == 0)));
  return fits ? std::optional(found->value) : std::nullopt;
}

double ColumnEncoding::number(const TableColumns& columns, std::size_t row, std::size_t column) const {
  const char decimal = columns.table().decimal;
  const std::string& cell = columns.table().rows[row][column];
  if (const std::optional<double> number = read(cell, decimal)) return *number;
  if (cells == Cells::dates && date_in(cell, true))
    columns.refuse(row, column,
                   "could have the day or the month first: say which, or write dates as 2024-12-31");
  const std::string wanted = cells >= Cells::dates
                                 ? "date like the column's others"
                                 : fmt::format("number{}{} with a decimal {}", unit.empty() ? "" : " in ",
                                               unit, decimal == '.' ? "point" : "comma");
  columns.refuse(
      row, column,
      fmt::format("is not a {}: correct it, list it as missing, drop the column or make it categorical",
                  wanted));
}

Tensor SparseRows::dense(std::size_t first, std::size_t count) const {
  if (count * width > max_encoded_numbers)
    fail("{} rows of {} inputs are over {} numbers: encode fewer at a time", count, width,
         max_encoded_numbers);
  const Tensor rows = Tensor::empty(matrix(count, width), DType::f32);
  float* const values = rows.buffer<float>().data();
  std::fill_n(values, count * width, 0.0F);
  for (std::size_t at = 0; at < count * features; ++at) {
    const auto [position, value] = entries[first * features + at];
    values[at / features * width + position] = value;
  }
  return rows;
}

void tell(const TableNotify& notify, const std::string& notice) {
  notify ? notify(notice) : void(std::fputs((notice + '\n').c_str(), stderr));
}

std::size_t total_width(const std::vector<ColumnEncoding>& columns) {
  std::size_t width = 0;
  for (const ColumnEncoding& column : columns) width += column.width();
  return width;
}

SparseRows TableEncoding::encode_features(const TableColumns& columns, RowNumbers rows,
                                          const TableNotify& notify) const {
  const std::vector<std::size_t> places = locate_features(*this, columns);
  SparseRows inputs{features.size(), total_width(features),
                    std::vector<SparseRows::Entry>(rows.size() * features.size())};
  std::vector<std::string> faults, unseen;
  int offset = 0;
  for (std::size_t index = 0; index < features.size(); offset += static_cast<int>(features[index++].width()))
    try {
      const ColumnEncoding& feature = features[index];
      const auto cell = [&](std::size_t at) -> const std::string& {
        return columns.table().rows[rows[at]][places[index]];
      };
      const std::vector<int> categories = feature.categories.empty()
                                              ? std::vector<int>()
                                              : categorise(*this, feature, columns, rows, places[index]);
      for (std::size_t at = 0; at < rows.size(); ++at) {
        SparseRows::Entry& entry = inputs.entries[at * features.size() + index] = {offset, 0};
        if (!categories.empty()) {
          if (categories[at] >= 0) entry = {offset + categories[at], 1};
        } else if (!lacks(feature, cell(at))) {
          entry.value = standardise(feature, columns, rows[at], places[index]);
        } else if (feature.marks_missing) {
          entry = {offset + 1, 1};
        }
      }
      if (const auto count = std::ranges::count(categories, -1); count > 0)
        unseen.push_back(fmt::format("{} in {}, such as {}", count, excerpt(feature.name),
                                     excerpt(cell(std::ranges::find(categories, -1) - categories.begin()))));
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  columns.refuse_all(faults);
  if (!unseen.empty())
    tell(notify,
         columns.in_file(fmt::format("warning: cells with categories unseen in training count as none: {}",
                                     fmt::join(unseen, "; "))));
  return inputs;
}

Dataset TableEncoding::encode(const TableColumns& columns, RowNumbers rows, const TableNotify& notify) const {
  const Table& table = columns.table();
  if (table.columns.empty() && columns.names().size() < numbered_columns) {
    columns.refuse(fmt::format("rows with targets need {} columns", numbered_columns));
  }
  SparseRows inputs = encode_features(columns, rows, notify);
  if (task == TableTask::classification) {
    const std::size_t column = columns.find(targets[0].name);
    const std::vector<int> classes = categorise(*this, targets[0], columns, rows, column);
    const auto unknown = std::ranges::find(classes, -1);
    if (unknown != classes.end())
      columns.refuse(rows[unknown - classes.begin()], column, "is no known class");
    return dataset_of(std::move(inputs), Tensor(Shape{std::ssize(classes)}, classes));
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
  return dataset_of(std::move(inputs), Tensor(matrix(rows.size(), targets.size()), values));
}

}  // namespace lamina::detail
