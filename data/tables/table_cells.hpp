#pragma once

// What the text of one cell means. Nothing here depends on the locale.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::detail {

std::string_view trimmed(std::string_view text);
/// In lower case and without spaces.
std::string folded(std::string_view text);

/// The same for letters beyond ASCII too, but with one plain space between words.
std::string loosened(std::string_view text);

/// Which cells count as missing.
struct MissingMarks {
  /// That of the encoder. Version 1 takes its marks in any case, and lacks those for numbers.
  int version = 2;
  /// In place of all others.
  std::optional<std::vector<std::string>> spellings = std::nullopt;

  /// Among text, "None" and "Na" are words.
  bool operator()(std::string_view cell, bool among_numbers) const;
};
/// For telling a table's layout, before its columns are known.
inline bool is_missing(std::string_view cell) { return MissingMarks()(cell, true); }

/// A finite number with this decimal mark, and perhaps with thousands marks.
std::optional<double> number_in(std::string_view cell, char decimal);

struct Quantity {
  double value;
  /// A currency sign, "%" or nothing.
  std::string_view unit;
};
std::optional<Quantity> quantity_in(std::string_view cell, char decimal);
/// Days since 1970. Without `day_first`, a date that could be read in two ways is none.
std::optional<double> date_in(std::string_view cell, std::optional<bool> day_first);

/// Also true of "12%", "18-24" and dates, which are unlikely names for a column.
bool looks_numeric(std::string_view cell);
/// One spelling for what programs save in several ways: "5" for "5.0", and "true" for "TRUE".
std::string category_in(std::string_view cell, char decimal);
/// 0 or 1, also written as false and true, or no and yes.
std::optional<double> label_in(std::string_view cell, char decimal);

}  // namespace lamina::detail
