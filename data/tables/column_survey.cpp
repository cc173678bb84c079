#include "data/tables/column_survey.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <unordered_map>

#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

constexpr std::size_t max_categories = 1000;
/// With this few rows or values, a column of different ones needn't be names or row numbers.
constexpr std::size_t few = 20;
constexpr std::size_t max_numbered_classes = 10;

/// "id", "user_id" and "PassengerId", but not "acid".
bool names_an_identifier(std::string_view name) {
  if (!folded(name).ends_with("id") || name.size() < 2) return false;
  const char before = name.size() > 2 ? name[name.size() - 3] : ' ';
  return std::string_view(" _-.").find(before) != std::string::npos ||
         (before >= 'a' && name[name.size() - 2] == 'I');
}

}  // namespace

ColumnSurvey::ColumnSurvey(const TableColumns& columns, std::size_t index, Stated stated, RowNumbers rows,
                           const TableOptions& options)
    : columns_(&columns),
      index_(index),
      stated_(stated),
      missing_{.spellings = options.missing},
      outline_{columns.names()[index]},
      rows_(present(rows)) {
  if (stated != Stated::categorical) choose_cells(options.day_first);
  // Words like "None" are no sign of numbers by themselves.
  const auto is_word = [&](std::size_t row) { return !missing_(cell(row), false); };
  if (stated == Stated::categorical ||
      (stated == Stated::nothing && rows_.empty() && std::ranges::any_of(rows, is_word)))
    outline_.cells = Cells::text;
  rows_ = present(rows);
}

std::vector<std::size_t> ColumnSurvey::present(RowNumbers rows) const {
  std::vector<std::size_t> kept(rows.begin(), rows.end());
  std::erase_if(kept, [&](std::size_t row) { return missing_(cell(row), outline_.cells != Cells::text); });
  return kept;
}

void ColumnSurvey::choose_cells(std::optional<bool> day_first) {
  std::unordered_map<std::string_view, std::size_t> counts;
  for (const std::size_t row : rows_) ++counts[cell(row)];
  std::size_t numbers = 0, dates = 0, words = 0, word_cells = 0, rarest_word = rows_.size();
  std::int64_t lead_of_day = 0;
  std::map<std::string_view, std::size_t> units{{"", 0}};
  for (const auto& [text, count] : counts) {
    if (const std::optional<Quantity> found = quantity_in(text, decimal())) {
      ++numbers;
      units[found->unit] += count;
      continue;
    }
    const bool by_day = date_in(text, true).has_value(), by_month = date_in(text, false).has_value();
    lead_of_day += by_day - by_month;
    // A number with the other decimal mark is a fault, and no sign of text.
    const bool is_number = !by_day && !by_month && quantity_in(text, decimal() == '.' ? ',' : '.');
    ++(by_day || by_month ? dates : is_number ? numbers : words);
    if (by_day || by_month || is_number) continue;
    word_cells += count;
    // A dash is no grade, however often it comes.
    const bool has_letters = std::ranges::any_of(text, [](unsigned char c) { return std::isalnum(c) != 0; });
    rarest_word = std::min(rarest_word, has_letters ? count : 0);
  }
  if (!day_first && lead_of_day != 0) day_first = lead_of_day > 0;
  if (dates > numbers)
    outline_.cells = !day_first   ? Cells::dates
                     : *day_first ? Cells::dates_day_first
                                  : Cells::dates_month_first;
  outline_.unit = std::ranges::max_element(units, {}, [](const auto& unit) { return unit.second; })->first;
  if (stated_ == Stated::numeric || words == 0) return;

  // Counting different values too keeps many copies of one stray word from outvoting the numbers.
  const bool mostly_words = 2 * word_cells > rows_.size() && numbers + dates <= words;
  // A few stray words are faults. Many, as among ticket numbers, or a grade such as "3+", make it text.
  mixed_ = !mostly_words && ((words > 2 && 10 * words >= counts.size()) ||
                             (counts.size() <= max_numbered_classes && rarest_word > 2));
  if (mostly_words || mixed_) outline_.cells = Cells::text, outline_.unit.clear();
}

bool ColumnSurvey::holds_labels() const {
  return std::ranges::all_of(rows_,
                             [&](std::size_t row) { return label_in(cell(row), decimal()).has_value(); });
}

bool ColumnSurvey::holds_classes() const {
  if (outline_.cells != Cells::numbers || stated_ == Stated::numeric || !outline_.unit.empty())
    return outline_.cells == Cells::text;
  std::set<double> values;
  return std::ranges::all_of(rows_, [&](std::size_t row) {
    const double value = outline_.read(cell(row), decimal()).value_or(0);
    values.insert(value);
    return value == std::floor(value) && values.size() <= max_numbered_classes;
  });
}

// Row numbers would give away the order of a sorted table.
bool ColumnSurvey::holds_identifiers() const {
  if (outline_.cells != Cells::numbers || rows_.size() <= few) return false;
  const auto number = [&](std::size_t row) { return number_in(cell(row), decimal()).value_or(0.5); };
  const double start = number(rows_[0]) - rows_[0];
  if ((start == 0 || start == 1) &&
      std::ranges::all_of(rows_, [&](auto row) { return number(row) - row == start; }))
    return true;
  std::set<double> seen;
  return names_an_identifier(outline_.name) && std::ranges::all_of(rows_, [&](std::size_t row) {
           return number(row) == std::floor(number(row)) && seen.insert(number(row)).second;
         });
}

std::optional<std::size_t> ColumnSurvey::too_many_categories() const {
  const std::size_t plausible =
      stated_ != Stated::nothing ? max_categories : std::clamp(rows_.size() / 2, few, max_categories);
  std::set<std::string> all;
  for (const std::size_t row : rows_) {
    if (all.insert(category_in(cell(row), decimal())).second && all.size() > plausible) return row;
  }
  return std::nullopt;
}

const char* ColumnSurvey::uselessness() const {
  if (stated_ != Stated::nothing) return nullptr;
  if (holds_identifiers()) return "it numbers the rows";
  return outline_.cells == Cells::text && too_many_categories() ? "too many different texts" : nullptr;
}

std::optional<std::string> ColumnSurvey::guess() const {
  if (mixed_) return "categories";
  if (!outline_.unit.empty()) return "numbers in " + outline_.unit;
  if (outline_.cells < Cells::dates) return std::nullopt;
  return outline_.cells == Cells::dates             ? "dates"
         : outline_.cells == Cells::dates_day_first ? "dates with the day first"
                                                    : "dates with the month first";
}

ColumnEncoding ColumnSurvey::as_number(RowNumbers train) const {
  ColumnEncoding encoding = outline_;
  for (const std::size_t row : rows_) encoding.number(*columns_, row, index_);
  double count = 0, squares = 0;
  for (const std::size_t row : present(train)) {
    // Welford's update, which leaves a constant column with no deviation at all.
    const double value = encoding.number(*columns_, row, index_), step = value - encoding.mean;
    encoding.mean += step / ++count;
    squares += step * (value - encoding.mean);
    if (!std::isfinite(squares)) columns_->refuse(row, index_, "is too far from the column's other values");
  }
  if (squares > 0) encoding.deviation = std::sqrt(squares / count);
  encoding.marks_missing = count < train.size();
  return encoding;
}

ColumnEncoding ColumnSurvey::as_category(RowNumbers known) const {
  for (std::size_t at = 0; at < rows_.size() && outline_.cells != Cells::text; ++at)
    outline_.number(*columns_, rows_[at], index_);
  if (const std::optional<std::size_t> row = too_many_categories()) {
    columns_->refuse(*row, index_,
                     stated_ != Stated::nothing || rows_.size() / 2 >= max_categories
                         ? fmt::format("is past the limit of {} categories: drop the column", max_categories)
                         : fmt::format("makes so many categories in {} cells that they look like names: if "
                                       "they aren't, make the column categorical",
                                       rows_.size()));
  }
  std::set<std::pair<double, std::string>> sorted;
  for (const std::size_t row : known) {
    const std::string category =
        missing_(cell(row), outline_.cells != Cells::text) ? "" : category_in(cell(row), decimal());
    sorted.emplace(number_in(category, '.').value_or(std::numeric_limits<double>::infinity()), category);
  }
  ColumnEncoding encoding = outline_;
  for (const auto& entry : sorted) encoding.categories.push_back(entry.second);
  return encoding;
}

}  // namespace lamina::detail
