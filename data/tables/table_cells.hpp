#pragma once

// What the text of one cell means. Nothing here depends on the locale.

#include <optional>
#include <string>
#include <string_view>

namespace lamina::detail {

std::string_view trimmed(std::string_view text);
/// In lower case and without spaces.
std::string folded(std::string_view text);

bool is_missing(std::string_view cell);
/// A finite number with this decimal mark, and perhaps with thousands marks.
std::optional<double> number_in(std::string_view cell, char decimal);
/// Also true of "12%", "$5" and dates, which must not pass for categories unnoticed.
bool looks_numeric(std::string_view cell);
/// One spelling for what programs save in several ways: "5" for "5.0", "true" for "TRUE", "" if missing.
std::string category_in(std::string_view cell, char decimal);
/// 0 or 1, also written as false and true, or no and yes.
std::optional<double> label_in(std::string_view cell, char decimal);

}  // namespace lamina::detail
