#include <lamina/data/table.hpp>

#include <csv.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "data/tables/csv.hpp"
#include "data/tables/table_cells.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace {

using namespace detail;
using Rows = std::span<Record>;

bool recurs_below(Rows rows, std::size_t column) {
  const std::string& top = rows[0].cells[column];
  return !top.empty() && std::ranges::any_of(rows.subspan(1), [&](const Record& row) {
    return column < row.cells.size() && row.cells[column] == top;
  });
}

/// A title is a lone first cell above wider rows, unless it is a value of that column.
Rows without_titles(Rows rows) {
  const auto wide = std::ranges::find_if(rows, [](const Record& row) { return row.extent() > 1; });
  if (wide == rows.end()) return rows;
  const auto is_title = [&](const Record& row) {
    const std::string& cell = row.cells[0];
    if (row.cells.size() < wide->extent()) return true;
    return !number_in(cell, '.') && !number_in(cell, ',') && !is_missing(cell) &&
           std::none_of(wide, rows.end(), [&](const Record& other) { return other.cells[0] == cell; });
  };
  return {std::find_if_not(rows.begin(), wide, is_title), rows.end()};
}

/// Gives all rows one width, without the empty cells of trailing separators.
void square(Rows rows, char separator) {
  const Record& widest = *std::ranges::max_element(rows, {}, &Record::extent);
  const std::size_t width = widest.extent();
  for (Record& row : rows) {
    if (row.cells.size() < width) {
      fail(
          "line {} has {} cells, but line {} has {}: quote the cells that hold the separator {}, and skip "
          "lines above the table",
          row.line, row.cells.size(), widest.line, width,
          separator == '\t' ? "(a tab)" : excerpt({&separator, 1}));
    }
    row.cells.resize(width);
  }
}

/// Whether the first row is 0, 1, 2 and so on, which is how pandas names columns that had no names.
bool counts_columns(std::span<const std::string> cells) {
  if (cells[0].empty()) cells = cells.subspan(1);
  int next = 0;
  return cells.size() > 2 &&
         std::ranges::all_of(cells, [&](const std::string& cell) { return cell == std::to_string(next++); });
}

bool has_header(Rows rows) {
  bool stands_out = false, has_number = false, recurs = false;
  for (std::size_t column = 0; column < rows[0].cells.size(); ++column) {
    const std::string& top = rows[0].cells[column];
    if (is_missing(top)) continue;
    int numbers = 0, words = 0;
    for (const Record& row : rows.subspan(1, std::min<std::size_t>(rows.size() - 1, 100))) {
      if (!is_missing(row.cells[column])) ++(looks_numeric(row.cells[column]) ? numbers : words);
    }
    const bool repeated = recurs_below(rows, column);
    stands_out |= looks_numeric(top) ? numbers == 0 && words > 0 && !repeated : numbers > words;
    has_number |= number_in(top, '.') || number_in(top, ',');
    recurs |= repeated;
  }
  const bool counts = counts_columns(rows[0].cells);
  if (has_number && stands_out != counts) {
    fail("line {} could be names or values: say whether there is a header", rows[0].line);
  }
  return stands_out || !(has_number || recurs);
}

/// 1 for a decimal point, and -1 for a comma. Money seldom has three decimals, and percentages seldom
/// thousands.
int vote_of_quantity(const std::string& cell) {
  const std::optional<Quantity> point = quantity_in(cell, '.'), comma = quantity_in(cell, ',');
  if (!point || !comma) return point.has_value() - comma.has_value();
  return (std::abs(point->value) > std::abs(comma->value)) == (point->unit != "%") ? 1 : -1;
}

/// The mark with which more cells are numbers. "1,234" is one with either, and so decides nothing.
char find_decimal(Rows rows, char separator) {
  std::int64_t lead_of_point = 0, lead_among_units = 0;
  std::string doubt;
  for (const Record& row : rows) {
    for (const std::string& cell : row.cells) {
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const std::optional<double> point = number_in(cell, '.'), comma = number_in(cell, ',');
      const bool plain_csv = separator == ',' && cell.find(',') == std::string::npos;
      lead_of_point += point.has_value() - (comma && !(point && plain_csv));
      if (!point && !comma) lead_among_units += vote_of_quantity(cell);
      if (point && comma && doubt.empty()) doubt = fmt::format("line {}: {}", row.line, excerpt(cell));
    }
  }
  if (lead_of_point == 0) lead_of_point = lead_among_units;
  if (lead_of_point == 0 && !doubt.empty()) {
    fail("{} could have a decimal or a thousands mark: say which the decimal mark is", doubt);
  }
  return lead_of_point < 0 ? ',' : '.';
}

std::string csv_cell(const std::string& cell, char decimal) {
  const bool is_number = number_in(cell, decimal).has_value();
  if (is_number && cell.find_first_not_of(std::string("0123456789+-eE") + decimal) == std::string::npos) {
    return cell;
  }
  const std::size_t start = cell.find_first_not_of(" \t\r\n");
  const bool is_formula = !is_number && start != std::string::npos && cell.find_first_of("=+-@") == start;
  const std::string text = is_formula ? "'" + cell : cell;
  std::string quoted(2 * text.size() + 2, '\0');
  quoted.resize(csv_write(quoted.data(), quoted.size(), text.data(), text.size()));
  return quoted;
}

}  // namespace

Table read_table(const std::filesystem::path& path, const ReadTableOptions& options) {
  return naming_file(path, [&] {
    if (options.decimal && options.decimal != '.' && options.decimal != ',') {
      fail("the decimal mark must be a point or a comma");
    }
    Records records = read_records(path, options);
    if (records.rows.empty()) fail("the table is empty");
    Rows rows = without_titles(records.rows);
    square(rows, records.separator);
    Table table{.file = path.string()};
    if (options.header ? *options.header : has_header(rows)) {
      if (rows.size() == 1) fail("there are no rows below the header on line {}", rows[0].line);
      table.columns = std::move(rows[0].cells);
      rows = rows.subspan(1);
    }
    table.decimal = options.decimal ? *options.decimal : find_decimal(rows, records.separator);
    for (Record& row : rows) {
      table.rows.push_back(std::move(row.cells));
      table.lines.push_back(row.line);
    }
    return table;
  });
}

void write_table(const std::filesystem::path& path, const Table& table) {
  write_file(path, [&](Replacement& file) {
    const auto write_row = [&](const std::vector<std::string>& cells) {
      for (const std::string& cell : cells) {
        if (&cell != cells.data()) file.write(table.decimal == ',' ? ";" : ",");
        file.write(csv_cell(cell, table.decimal));
      }
      file.write("\n");
    };
    if (!table.columns.empty()) write_row(table.columns);
    std::ranges::for_each(table.rows, write_row);
  });
}

}  // namespace lamina
