#include <lamina/data/table_encoder.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include <lamina/files/safetensors.hpp>

#include "data/tables/table_cells.hpp"
#include "data/tables/table_encoding.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace detail {
// These names are the stored format. Later versions must still read it, and encode cells as it did.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnEncoding, name, categories, mean, deviation, marks_missing)
}  // namespace detail

namespace {

using namespace detail;

constexpr const char* table_key = "lamina.table";
constexpr int table_version = 1;
constexpr std::array<const char*, 3> task_names{"classification", "regression", "multi_label"};

TableEncoding parse(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(table_key))
    fail("its metadata has no '{}': call describe_table before saving", table_key);
  try {
    const auto json = nlohmann::json::parse(metadata.at(table_key));
    if (json.at("version").get<double>() > table_version)
      fail("'{}' was saved by a newer release of Lamina", table_key);
    const auto task = std::ranges::find(task_names, json.at("task").get<std::string>());
    TableEncoding encoding{static_cast<TableTask>(task - task_names.begin()), json.at("features"),
                           json.at("targets"), json.at("numbered_columns")};
    const auto is_sound = [](const ColumnEncoding& column) {
      const std::set<std::string> distinct(column.categories.begin(), column.categories.end());
      return column.deviation > 0 && distinct.size() == column.categories.size();
    };
    const bool classifies = encoding.task == TableTask::classification;
    const auto suits_task = [&](const ColumnEncoding& target) {
      return is_sound(target) && !target.marks_missing && target.categories.empty() != classifies;
    };
    if (task == task_names.end() || encoding.features.empty() || encoding.targets.empty() ||
        (classifies && encoding.targets.size() > 1) || !std::ranges::all_of(encoding.features, is_sound) ||
        !std::ranges::all_of(encoding.targets, suits_task)) {
      fail("'{}' is damaged: its task and columns don't fit together", table_key);
    }
    return encoding;
  } catch (const nlohmann::json::exception& error) {
    fail("'{}' is damaged: {}", table_key, error.what());
  }
}

std::string number_cell(double number, int digits, char decimal) {
  std::string cell = fmt::format("{:.{}g}", number, digits);
  std::ranges::replace(cell, '.', decimal);
  return cell;
}

/// Appends the cells for one row's outputs.
void describe(const TableEncoding& encoding, std::span<const double> outputs, char decimal,
              std::vector<std::string>& row) {
  if (encoding.task == TableTask::classification) {
    const auto best = std::ranges::max_element(outputs);
    double sum = 0;
    for (const double logit : outputs) sum += std::exp(logit - *best);
    std::string name = encoding.targets[0].categories[best - outputs.begin()];
    if (number_in(name, '.')) std::ranges::replace(name, '.', decimal);
    row.insert(row.end(), {name, number_cell(1 / sum, 4, decimal)});
    return;
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const ColumnEncoding& target = encoding.targets[index];
    const double output = outputs[index];
    if (encoding.task == TableTask::regression) {
      // A float's digits, counted from the spread: a timestamp needs more than a price.
      const int digits = 7 + static_cast<int>(std::log10(1 + std::abs(target.mean) / target.deviation));
      row.push_back(number_cell(output * target.deviation + target.mean, std::min(digits, 17), decimal));
    } else {
      row.insert(row.end(), {output > 0 ? "1" : "0", number_cell(1 / (1 + std::exp(-output)), 4, decimal)});
    }
  }
}

}  // namespace

void describe_table(Model& model, const TableEncoder& encoder) try {
  const TableEncoding& encoding = TableEncoding::of(encoder);
  const nlohmann::json json{{"version", table_version},
                            {"task", task_names[static_cast<int>(encoding.task)]},
                            {"features", encoding.features},
                            {"targets", encoding.targets},
                            {"numbered_columns", encoding.numbered_columns}};
  model.metadata().insert_or_assign(table_key, json.dump());
} catch (const nlohmann::json::exception& error) {
  fail("a table's names and categories must be UTF-8: {}", error.what());
}

TableEncoder read_table_encoder(const std::filesystem::path& path) {
  const auto metadata = read_metadata(path);
  return naming_file(path, [&] { return parse(metadata).encoder(); });
}

TableEncoder::TableEncoder(TableEncoding encoding)
    : encoding_(std::make_shared<TableEncoding>(std::move(encoding))) {}

TableTask TableEncoder::task() const { return encoding_->task; }
int TableEncoder::input_size() const { return static_cast<int>(total_width(encoding_->features)); }
int TableEncoder::output_size() const { return static_cast<int>(total_width(encoding_->targets)); }
const std::vector<std::string>& TableEncoder::classes() const { return encoding_->targets[0].categories; }

std::vector<std::string> TableEncoder::targets() const {
  std::vector<std::string> names(encoding_->targets.size());
  std::ranges::transform(encoding_->targets, names.begin(), &ColumnEncoding::name);
  return names;
}

Tensor TableEncoder::features(const Table& table) const {
  const TableColumns columns(table);
  return encoding_->encode_features(columns, columns.all_rows());
}

Dataset TableEncoder::dataset(const Table& table) const {
  const TableColumns columns(table);
  return encoding_->encode(columns, columns.all_rows());
}

Tensor TableEncoder::in_units(const Tensor& standardised) const {
  if (task() != TableTask::regression) fail("only a regression's targets have units");
  const Shape& shape = standardised.shape();
  if (shape.rank() != 2 || shape[1] != output_size())
    fail("in_units needs [n, {}], not {}", output_size(), shape);
  std::vector<double> values = standardised.to_vector<double>();
  for (std::size_t index = 0; index < values.size(); ++index) {
    const ColumnEncoding& target = encoding_->targets[index % shape[1]];
    values[index] = values[index] * target.deviation + target.mean;
  }
  return {shape, values};
}

Table TableEncoder::predict(const Model& model, Table table) const {
  constexpr std::int64_t batch = 1024;
  const Tensor all = features(table);
  const std::int64_t rows = all.shape()[0], width = output_size();
  table.columns = std::vector(TableColumns(table).names());
  for (const std::string& target : targets()) {
    table.columns.push_back("predicted " + target);
    if (task() != TableTask::regression) table.columns.push_back("probability of " + target);
  }
  for (std::int64_t first = 0; first < rows; first += batch) {
    const std::int64_t count = std::min(batch, rows - first);
    const Tensor output = model.predict(all.rows(first, count));
    if (output.shape() != Shape{count, width}) {
      fail("the model gives {}, but the table's targets need {}", output.shape(), Shape{count, width});
    }
    const std::vector<double> values = output.to_vector<double>();
    for (std::int64_t row = 0; row < count; ++row) {
      describe(*encoding_, std::span(values).subspan(row * width, width), table.decimal,
               table.rows[first + row]);
    }
  }
  return table;
}

}  // namespace lamina
