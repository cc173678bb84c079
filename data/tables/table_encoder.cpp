#include <lamina/data/table_encoder.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include "data/tables/table_encoding.hpp"
#include "framework/files/file.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"

namespace lamina {
namespace detail {
// These names are the stored format. Later versions must still read it, and encode cells as it did.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnEncoding, name, categories, mean, deviation, marks_missing)
}  // namespace detail

namespace {

using namespace detail;

constexpr const char* table_key = "lamina.table";
constexpr int table_version = 2;
constexpr std::array<const char*, 3> task_names{"classification", "regression", "multi_label"};
constexpr std::array<const char*, 5> cell_names{"text", "numbers", "dates", "dates, day first",
                                                "dates, month first"};

/// Version 2 adds two fields to each column.
std::vector<ColumnEncoding> columns_from(const nlohmann::json& list, int version) {
  std::vector<ColumnEncoding> columns = list;
  for (std::size_t i = 0; i < columns.size() && version > 1; ++i) {
    const auto cells = std::ranges::find(cell_names, list[i].at("cells").get<std::string>());
    if (cells == cell_names.end()) fail("'{}' is damaged: a column's kind of cells is unknown", table_key);
    columns[i].cells = static_cast<Cells>(cells - cell_names.begin());
    columns[i].unit = list[i].at("unit");
  }
  return columns;
}

nlohmann::json json_of(const std::vector<ColumnEncoding>& columns, int version) {
  nlohmann::json list = columns;
  for (std::size_t i = 0; i < columns.size() && version > 1; ++i)
    list[i].update({{"cells", cell_names[static_cast<int>(columns[i].cells)]}, {"unit", columns[i].unit}});
  return list;
}

TableEncoding parse(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(table_key))
    fail("its metadata has no '{}': call describe_table before saving", table_key);
  try {
    const auto json = nlohmann::json::parse(metadata.at(table_key));
    if (json.at("version").get<double>() > table_version)
      fail("'{}' was saved by a newer release of Lamina", table_key);
    const auto task = std::ranges::find(task_names, json.at("task").get<std::string>());
    const int version = json.at("version") == table_version ? table_version : 1;
    TableEncoding encoding{static_cast<TableTask>(task - task_names.begin()),
                           columns_from(json.at("features"), version),
                           columns_from(json.at("targets"), version),
                           json.at("numbered_columns"),
                           {version}};
    if (json.contains("missing"))
      encoding.missing.spellings = json["missing"].get<std::vector<std::string>>();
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
  const auto& [version, spellings] = encoding.missing;
  nlohmann::json json{{"version", version},
                      {"task", task_names[static_cast<int>(encoding.task)]},
                      {"features", json_of(encoding.features, version)},
                      {"targets", json_of(encoding.targets, version)},
                      {"numbered_columns", encoding.numbered_columns}};
  if (spellings) json["missing"] = *spellings;
  model.metadata().insert_or_assign(table_key, json.dump());
} catch (const nlohmann::json::exception& error) {
  fail("a table's names and categories must be UTF-8: {}", error.what());
}

TableEncoder read_table_encoder(const std::filesystem::path& path) {
  const auto metadata = read_model_metadata(path);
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

Tensor TableEncoder::features(const Table& table, const TableNotify& notify) const {
  const TableColumns columns(table);
  return encoding_->encode_features(columns, columns.all_rows(), notify).dense(0, table.rows.size());
}

Dataset TableEncoder::dataset(const Table& table, const TableNotify& notify) const {
  const TableColumns columns(table);
  return encoding_->encode(columns, columns.all_rows(), notify);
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

Table TableEncoder::predict(const Model& model, Table table, const TableNotify& notify) const {
  constexpr std::int64_t batch = 1024;
  const TableColumns columns(table);
  const SparseRows all = encoding_->encode_features(columns, columns.all_rows(), notify);
  const std::int64_t rows = std::ssize(table.rows), width = output_size();
  if (table.columns.empty()) table.columns = columns.names();
  for (const std::string& target : targets()) {
    table.columns.push_back("predicted " + target);
    if (task() != TableTask::regression) table.columns.push_back("probability of " + target);
  }
  for (std::int64_t first = 0; first < rows; first += batch) {
    const std::int64_t count = std::min(batch, rows - first);
    const Tensor output = model.predict(all.dense(first, count));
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
