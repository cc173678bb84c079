#include "data/tables/table_columns.hpp"

#include <algorithm>
#include <numeric>

#include "data/tables/csv.hpp"
#include "data/tables/table_cells.hpp"
#include "framework/files/file.hpp"

namespace lamina::detail {

TableColumns::TableColumns(const Table& table) : table_(table), names_(table.columns) {
  if (table.rows.empty()) refuse("the table has no rows");
  if (table.decimal != '.' && table.decimal != ',') refuse("the decimal mark must be a point or a comma");
  const std::size_t width = names_.empty() ? table.rows[0].size() : names_.size();
  if (width > max_table_columns) refuse(fmt::format("there are over {} columns", max_table_columns));
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    const std::size_t cells = table.rows[row].size();
    if (cells != width) refuse(fmt::format("row {} has {} cells instead of {}", row + 1, cells, width));
  }
  while (names_.size() < width) names_.push_back(std::to_string(names_.size() + 1));
  for (std::size_t column = 0; column < width; ++column)
    by_folded_name_.emplace(folded(names_[column]), column);
  std::map<std::string, std::vector<std::size_t>> alike;
  for (auto name = std::ranges::find_if_not(names_, is_index_name); name != names_.end(); ++name)
    alike[std::string(trimmed(*name))].push_back(name - names_.begin());
  for (const auto& [name, places] : alike) {
    for (std::size_t i = 0; i < places.size() && (places.size() > 1 || name.empty()); ++i) {
      names_[places[i]] = fmt::format("{}{}#{}", name, name.empty() ? "" : " ", i + 1);
      by_folded_name_.emplace(folded(names_[places[i]]), places[i]);
    }
  }
}

std::vector<std::size_t> TableColumns::all_rows() const {
  std::vector<std::size_t> rows(table_.rows.size());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::size_t TableColumns::find(const std::string& name) const {
  std::vector<std::size_t> alike, exact;
  for (auto [match, end] = by_folded_name_.equal_range(folded(name)); match != end; ++match) {
    (trimmed(names_[match->second]) == trimmed(name) ? exact : alike).push_back(match->second);
  }
  const std::vector<std::size_t>& found = exact.empty() ? alike : exact;
  if (found.size() == 1) return found[0];
  if (found.size() > 1) {
    refuse(fmt::format("{} could mean column {} or {}: give them different names", excerpt(name),
                       found[0] + 1, found[1] + 1));
  }
  constexpr std::size_t max_listed = 20;
  std::string known = "the columns are";
  for (std::size_t column = 0; column < std::min(names_.size(), max_listed); ++column) {
    known += (column == 0 ? " " : ", ") + excerpt(names_[column]);
  }
  if (names_.size() > max_listed) known += ", ...";
  if (table_.columns.empty()) known = fmt::format("there is no header, so they are 1 to {}", names_.size());
  if (names_.size() == 1) known += " (if there should be more, say what the separator is)";
  refuse(fmt::format("no column is called {}: {}", excerpt(name), known));
}

std::string TableColumns::in_file(std::string_view text) const {
  return fmt::format("{}{}{}", table_.file, table_.file.empty() ? "" : ": ", text);
}

std::string TableColumns::place_of(std::size_t row) const {
  return table_.lines.size() == table_.rows.size() ? fmt::format("line {}", table_.lines[row])
                                                   : fmt::format("row {}", row + 1);
}

void TableColumns::refuse(std::string_view cause) const { throw Error(in_file(cause)); }

void TableColumns::refuse_all(const std::vector<std::string>& messages) const {
  constexpr std::size_t most = 50;
  std::string all;
  for (std::size_t i = 0; i < std::min(messages.size(), most); ++i)
    all += i == 0 ? messages[i] : "; " + messages[i].substr(in_file("").size());
  if (!all.empty())
    throw Error(all + (messages.size() > most ? fmt::format("; and {} more", messages.size() - most) : ""));
}

void TableColumns::refuse(std::size_t row, std::size_t column, std::string_view cause) const {
  refuse(fmt::format("{}, column {}{}: {} {}", place_of(row), column + 1,
                     table_.columns.empty() ? "" : " (" + excerpt(names_[column]) + ")",
                     excerpt(table_.rows[row][column]), cause));
}

}  // namespace lamina::detail
