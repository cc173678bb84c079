// Chooses a table's rows and columns, splits the rows, and fits an encoder to those for training.

#include <lamina/data/table_encoder.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "data/tables/column_survey.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace {

using namespace detail;

struct Roles {
  std::vector<std::size_t> targets = {};
  std::vector<std::size_t> features = {};
  std::vector<Stated> kinds = {};
};

/// Whether a column without a name is more than a spacer.
bool holds_values(const TableColumns& columns, std::size_t index, Stated stated) {
  std::vector<std::size_t> filled = columns.all_rows();
  std::erase_if(filled, [&](std::size_t row) { return is_missing(columns.table().rows[row][index]); });
  // A separator too many in a row pushes its last cell there.
  if (stated == Stated::nothing && index + 1 == columns.names().size() && !filled.empty() &&
      2 * filled.size() <= columns.table().rows.size())
    columns.refuse(filled[0], index,
                   "is in a nameless last column that most rows lack: mend the row, or drop it");
  return !filled.empty();
}

Roles assign_roles(const TableColumns& columns, const TableOptions& options) {
  const std::vector<std::string>& names = columns.names();
  Roles roles{.kinds = std::vector(names.size(), Stated::nothing)};
  for (const std::string& name : options.categorical) roles.kinds[columns.find(name)] = Stated::categorical;
  for (const std::string& name : options.numeric) {
    if (std::exchange(roles.kinds[columns.find(name)], Stated::numeric) == Stated::categorical) {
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

  for (auto column = std::ranges::find_if_not(names, is_index_name); column != names.end(); ++column) {
    const std::size_t index = column - names.begin();
    if (taken.contains(index)) continue;
    if (columns.table().columns.empty() || !columns.table().columns[index].empty() ||
        holds_values(columns, index, roles.kinds[index]))
      roles.features.push_back(index);
  }
  return roles;
}

/// Whether the last row's numbers are the sums of those above. Beside a label that says so, one is enough.
bool ends_with_totals(const Table& table) {
  int sums = 0, others = 0;
  bool labelled = false;
  for (std::size_t column = 0; column < table.rows.back().size(); ++column) {
    const std::string& last = table.rows.back()[column];
    labelled |= folded(last).find("total") != std::string::npos || folded(last).starts_with("sum");
    const std::optional<Quantity> claimed = quantity_in(last, table.decimal);
    if (!claimed) continue;
    double sum = 0, size = 0;
    int terms = 0;
    for (std::size_t row = 0; row + 1 < table.rows.size(); ++row) {
      const double value =
          quantity_in(table.rows[row][column], table.decimal).value_or(Quantity{0, ""}).value;
      sum += value, size += std::abs(value), terms += value != 0;
    }
    // The cells may be rounded.
    if (terms > 2)
      ++(std::abs(sum - claimed->value) <= 1e-3 * size && claimed->value != 0 && std::abs(sum) > 0.05 * size
             ? sums
             : others);
  }
  return labelled ? sums > 0 : sums > 1 && others == 0;
}

/// Drops the rows that lack any of `wanted`, or with `all`, those that lack all of them.
void drop_lacking(std::vector<std::size_t>& rows, const TableColumns& columns, const TableEncoding& encoding,
                  const std::vector<ColumnEncoding>& wanted, bool all) {
  std::vector<std::size_t> lacking(columns.table().rows.size());
  for (const ColumnEncoding& column : wanted) {
    const std::size_t index = columns.find(column.name);
    for (const std::size_t row : rows)
      lacking[row] += encoding.lacks(column, columns.table().rows[row][index]);
  }
  std::erase_if(rows,
                [&](std::size_t row) { return all ? lacking[row] == wanted.size() : lacking[row] > 0; });
  if (rows.empty()) columns.refuse("no row has both its targets and something to learn from");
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

/// Makes a new encoding, in two steps with the split between them.
class Fitter {
 public:
  Fitter(const TableColumns& columns, const TableOptions& options) : columns_(&columns), options_(&options) {}

  /// Gives `encoding` the outline of each column that it is to have.
  void choose_columns(TableEncoding& encoding, std::vector<std::size_t> rows) {
    const Roles roles = assign_roles(*columns_, *options_);
    const auto survey = [&](std::size_t index) {
      return ColumnSurvey(*columns_, index, roles.kinds[index], rows, *options_);
    };
    for (const std::size_t index : roles.targets) encoding.targets.push_back(survey(index).outline());
    drop_lacking(rows, *columns_, encoding, encoding.targets, false);
    for (const std::size_t index : roles.targets) targets_.push_back(noted(survey(index)));
    for (const std::size_t index : roles.features) {
      const ColumnSurvey column = survey(index);
      if (const char* why = column.uselessness()) {
        left_out.push_back(fmt::format("{} ({})", excerpt(column.outline().name), why));
      } else {
        encoding.features.push_back(features_.emplace_back(noted(column)).outline());
      }
    }
    if (features_.empty())
      columns_->refuse(fmt::format("no column is left to learn from{}{}", left_out.empty() ? "" : " without ",
                                   fmt::join(left_out, ", ")));
  }

  void fit(TableEncoding& encoding, RowNumbers rows, RowNumbers train) const {
    encoding.task = options_->task ? *options_->task : usual_task();
    const bool classifies = encoding.task == TableTask::classification;
    if (classifies && targets_.size() > 1) columns_->refuse("classification takes one target column");
    std::vector<std::string> faults;
    const auto attempt = [&](const auto& action) {
      try {
        action();
      } catch (const Error& error) {
        faults.emplace_back(error.what());
      }
    };
    for (std::size_t i = 0; i < features_.size(); ++i) {
      const ColumnSurvey& column = features_[i];
      attempt([&] {
        encoding.features[i] =
            column.outline().cells == Cells::text ? column.as_category(train) : column.as_number(train);
      });
    }
    for (std::size_t i = 0; i < targets_.size() && encoding.task != TableTask::multi_label; ++i)
      attempt([&] {
        encoding.targets[i] = classifies ? targets_[i].as_category(rows) : targets_[i].as_number(train);
      });
    columns_->refuse_all(faults);
    if (classifies && total_width(encoding.targets) < 2)
      columns_->refuse("the target is the same in every row");
  }

  std::vector<std::string> left_out, guessed;

 private:
  ColumnSurvey noted(const ColumnSurvey& column) {
    if (const std::optional<std::string> guess = column.guess())
      guessed.push_back(excerpt(column.outline().name) + " as " + *guess);
    return column;
  }

  TableTask usual_task() const {
    if (targets_.size() == 1)
      return targets_[0].holds_classes() ? TableTask::classification : TableTask::regression;
    return std::ranges::all_of(targets_, &ColumnSurvey::holds_labels) ? TableTask::multi_label
                                                                      : TableTask::regression;
  }

  const TableColumns* columns_;
  const TableOptions* options_;
  std::vector<ColumnSurvey> targets_, features_;
};

void check_same_targets(const TableColumns& columns, const TableOptions& options) {
  const auto place = [&](const std::string& name) { return columns.find(name); };
  if (!options.targets.empty() &&
      !std::ranges::equal(options.targets, options.encoder->targets(), {}, place, place))
    columns.refuse(fmt::format("the encoder was made for other targets: {}",
                               fmt::join(options.encoder->targets(), ", ")));
}

}  // namespace

TableData prepare_table(const Table& table, const TableOptions& options) {
  const TableColumns columns(table);
  TableEncoding encoding{.numbered_columns = table.columns.empty() ? columns.names().size() : 0,
                         .missing = {.spellings = options.missing}};
  if (options.encoder) check_same_targets(columns, options), encoding = TableEncoding::of(*options.encoder);
  Fitter fitter(columns, options);
  std::vector<std::size_t> rows = columns.all_rows();
  if (encoding.missing.version > 1 && ends_with_totals(table)) {
    fitter.left_out.push_back(columns.place_of(rows.back()) + " (the totals of the rows above)");
    rows.pop_back();
  }
  if (!options.encoder) fitter.choose_columns(encoding, rows);
  drop_lacking(rows, columns, encoding, encoding.targets, false);
  drop_lacking(rows, columns, encoding, encoding.features, true);
  const auto [train, test] = split(rows, options);
  if (!options.encoder) fitter.fit(encoding, rows, train);

  // Some held-out rows are bound to have categories of their own.
  const TableNotify warn = options.encoder ? options.notify : [](const std::string&) {};
  TableData data{encoding.encode(columns, train, warn),
                 encoding.encode(columns, test, [](const std::string&) {}),
                 encoding.encoder(),
                 std::ssize(table.rows) - std::ssize(rows),
                 {test.begin(), test.end()}};
  std::vector<std::string> parts;
  if (!fitter.left_out.empty()) parts.push_back(fmt::format("left out {}", fmt::join(fitter.left_out, ", ")));
  if (!fitter.guessed.empty()) parts.push_back(fmt::format("took {}", fmt::join(fitter.guessed, ", ")));
  if (!parts.empty()) tell(options.notify, columns.in_file(fmt::format("{}", fmt::join(parts, "; "))));
  return data;
}

}  // namespace lamina
