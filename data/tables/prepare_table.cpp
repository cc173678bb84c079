// Decides what each column is, from all rows, and fits its encoding to the training rows.

#include <lamina/data/table_encoder.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "data/tables/table_cells.hpp"
#include "data/tables/table_encoding.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace {

using namespace detail;

constexpr std::size_t max_categories = 1000;
/// With this few rows or values, a column of different ones needn't be names or row numbers.
constexpr std::size_t few = 20;
constexpr std::size_t max_numbered_classes = 10;

enum class Kind { unstated, categorical, numeric };

class Column {
 public:
  Column(const TableColumns& columns, std::size_t index, Kind kind, RowNumbers rows)
      : columns_(columns), index_(index), stated_(kind != Kind::unstated), rows_(present(rows)) {
    // Counting different values too keeps many copies of one stray word from outvoting the numbers.
    std::set<std::string_view> numbers, words;
    std::size_t numeric_cells = 0;
    for (const std::size_t row : rows_) {
      const bool numeric = looks_numeric(cell(row));
      numeric_cells += numeric;
      std::set<std::string_view>& seen = numeric ? numbers : words;
      if (seen.size() <= max_categories) seen.insert(cell(row));
    }
    numeric_ =
        stated_ ? kind == Kind::numeric : 2 * numeric_cells >= rows_.size() || numbers.size() > words.size();
  }

  bool holds_labels() const {
    return std::ranges::all_of(rows_,
                               [&](std::size_t row) { return label_in(cell(row), decimal()).has_value(); });
  }

  bool holds_classes() const {
    if (stated_ || !numeric_) return !numeric_;
    std::set<double> values;
    return std::ranges::all_of(rows_, [&](std::size_t row) {
      const double value = columns_.number(row, index_);
      values.insert(value);
      return value == std::floor(value) && values.size() <= max_numbered_classes;
    });
  }

  /// Row numbers would give away the order of a sorted table.
  void refuse_row_numbers() const {
    if (stated_ || rows_.size() <= few) return;
    const auto offset = [&](std::size_t row) { return number_in(cell(row), decimal()).value_or(-1) - row; };
    const double start = offset(rows_[0]);
    if ((start == 0 || start == 1) &&
        std::ranges::all_of(rows_, [&](auto row) { return offset(row) == start; })) {
      columns_.refuse(rows_[0], index_, "starts a count of the rows: drop the column, or make it numeric");
    }
  }

  ColumnEncoding as_feature(RowNumbers train) const {
    return numeric_ ? as_number(train) : as_category(train);
  }

  ColumnEncoding as_number(RowNumbers train) const {
    ColumnEncoding encoding{.name = columns_.names()[index_]};
    double count = 0, squares = 0;
    for (const std::size_t row : present(train)) {
      // Welford's update, which leaves a constant column with no deviation at all.
      const double value = columns_.number(row, index_), step = value - encoding.mean;
      encoding.mean += step / ++count;
      squares += step * (value - encoding.mean);
      if (!std::isfinite(squares)) columns_.refuse(row, index_, "is too far from the column's other values");
    }
    if (squares > 0) encoding.deviation = std::sqrt(squares / count);
    encoding.marks_missing = count < train.size();
    return encoding;
  }

  /// The categories that occur in `known`: numbers by value, then text by its bytes.
  ColumnEncoding as_category(RowNumbers known) const {
    const std::size_t plausible =
        stated_ ? max_categories : std::clamp(rows_.size() / 2, few, max_categories);
    std::set<std::string> all;
    for (const std::size_t row : rows_) {
      if (numeric_) columns_.number(row, index_);  // throws at a stray word
      all.insert(category_in(cell(row), decimal()));
      if (all.size() <= plausible) continue;
      columns_.refuse(row, index_,
                      plausible == max_categories
                          ? fmt::format("is past the limit of {} categories: drop the column", max_categories)
                          : fmt::format("makes {} categories in {} cells, so they look like names: drop the "
                                        "column, or make it categorical",
                                        all.size(), rows_.size()));
    }
    std::set<std::pair<double, std::string>> sorted;
    for (const std::size_t row : known) {
      const std::string category = category_in(cell(row), decimal());
      sorted.emplace(number_in(category, '.').value_or(std::numeric_limits<double>::infinity()), category);
    }
    ColumnEncoding encoding{.name = columns_.names()[index_]};
    for (const auto& entry : sorted) encoding.categories.push_back(entry.second);
    return encoding;
  }

 private:
  const std::string& cell(std::size_t row) const { return columns_.table().rows[row][index_]; }
  char decimal() const { return columns_.table().decimal; }
  std::vector<std::size_t> present(RowNumbers rows) const {
    std::vector<std::size_t> kept(rows.begin(), rows.end());
    std::erase_if(kept, [&](std::size_t row) { return is_missing(cell(row)); });
    return kept;
  }

  const TableColumns& columns_;
  std::size_t index_;
  bool stated_;
  /// Those with a value.
  std::vector<std::size_t> rows_;
  bool numeric_ = false;
};

struct Roles {
  std::vector<std::size_t> targets = {};
  std::vector<std::size_t> features = {};
  std::vector<Kind> kinds = {};
};

Roles assign_roles(const TableColumns& columns, const TableOptions& options) {
  const std::vector<std::string>& names = columns.names();
  Roles roles{.kinds = std::vector(names.size(), Kind::unstated)};
  for (const std::string& name : options.categorical) roles.kinds[columns.find(name)] = Kind::categorical;
  for (const std::string& name : options.numeric) {
    if (std::exchange(roles.kinds[columns.find(name)], Kind::numeric) == Kind::categorical) {
      columns.refuse(fmt::format("{} can't be both categorical and numeric", excerpt(name)));
    }
  }
  std::set<std::size_t> taken;
  for (const std::string& name : options.drop) taken.insert(columns.find(name));
  for (const std::string& name : options.targets) {
    roles.targets.push_back(columns.find(name));
    if (!taken.insert(roles.targets.back()).second) {
      columns.refuse(fmt::format("the target {} is given twice, or also dropped", excerpt(name)));
    }
  }
  if (roles.targets.empty()) columns.refuse("no target column is given");

  const auto starts_empty = [](const std::vector<std::string>& row) { return row[0].empty(); };
  if (columns.table().columns.empty() && !taken.contains(0) &&
      std::ranges::all_of(columns.table().rows, starts_empty)) {
    columns.refuse("column 1 is empty, which shifts the numbers of the others: drop it");
  }

  // pandas and R write their row labels first and without a name, which pandas reads as "Unnamed: 0".
  const auto unnamed = [](const std::string& name) { return name.empty() || name.starts_with("Unnamed: "); };
  for (auto column = std::ranges::find_if_not(names, unnamed); column != names.end(); ++column) {
    const std::size_t index = column - names.begin();
    if (taken.contains(index)) continue;
    if (!column->empty()) {
      roles.features.push_back(columns.find(*column));
      continue;
    }
    for (const std::size_t row : columns.all_rows()) {
      if (!is_missing(columns.table().rows[row][index]))
        columns.refuse(row, index, "is in a nameless column");
    }
  }
  if (roles.features.empty()) columns.refuse("no column is left to learn from");
  return roles;
}

std::vector<std::size_t> usable_rows(const TableColumns& columns, const Roles& roles) {
  std::vector<std::size_t> rows = columns.all_rows();
  std::erase_if(rows, [&](std::size_t row) {
    const auto missing = [&](std::size_t column) { return is_missing(columns.table().rows[row][column]); };
    return std::ranges::any_of(roles.targets, missing) || std::ranges::all_of(roles.features, missing);
  });
  if (rows.empty()) columns.refuse("no row has both its targets and something to learn from");
  return rows;
}

std::pair<std::vector<std::size_t>, std::vector<std::size_t>> split(const std::vector<std::size_t>& rows,
                                                                    const TableOptions& options) {
  if (options.test_share == 0) return {rows, {}};
  const std::vector<std::int64_t> numbers(rows.begin(), rows.end());
  const TrainAndTest parts =
      Dataset(Tensor(Shape{std::ssize(numbers)}, numbers)).split(options.test_share, options.split);
  const auto rows_of = [](const Dataset& part) {
    const std::vector<std::int64_t> chosen = part.fields()[0].to_vector<std::int64_t>();
    return std::vector<std::size_t>(chosen.begin(), chosen.end());
  };
  return {rows_of(parts.train), rows_of(parts.test)};
}

TableTask usual_task(const std::vector<Column>& targets) {
  if (targets.size() == 1)
    return targets[0].holds_classes() ? TableTask::classification : TableTask::regression;
  return std::ranges::all_of(targets, &Column::holds_labels) ? TableTask::multi_label : TableTask::regression;
}

}  // namespace

TableData prepare_table(const Table& table, const TableOptions& options) {
  const TableColumns columns(table);
  const Roles roles = assign_roles(columns, options);
  const std::vector<std::size_t> rows = usable_rows(columns, roles);
  const auto [train, test] = split(rows, options);

  TableEncoding encoding{.numbered_columns = table.columns.empty() ? columns.names().size() : 0};
  for (const std::size_t index : roles.features) {
    const Column column(columns, index, roles.kinds[index], rows);
    column.refuse_row_numbers();
    encoding.features.push_back(column.as_feature(train));
  }

  std::vector<Column> targets;
  targets.reserve(roles.targets.size());
  for (const std::size_t index : roles.targets)
    targets.emplace_back(columns, index, roles.kinds[index], rows);
  encoding.task = options.task ? *options.task : usual_task(targets);
  if (encoding.task == TableTask::classification) {
    if (targets.size() > 1) columns.refuse("classification takes one target column");
    encoding.targets = {targets[0].as_category(rows)};
    if (total_width(encoding.targets) < 2) columns.refuse("the target is the same in every row");
  } else if (encoding.task == TableTask::regression) {
    for (const Column& target : targets) encoding.targets.push_back(target.as_number(train));
  } else {
    for (const std::size_t index : roles.targets) encoding.targets.push_back({columns.names()[index]});
  }
  return {encoding.encode(columns, train),
          encoding.encode(columns, test),
          encoding.encoder(),
          std::ssize(table.rows) - std::ssize(rows),
          {test.begin(), test.end()}};
}

}  // namespace lamina
