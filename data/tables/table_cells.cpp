#include "data/tables/table_cells.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <clocale>
#include <cmath>
#include <ctime>
#include <cwctype>

namespace lamina::detail {
namespace {

constexpr std::array<std::string_view, 5> spaces{" ", "\t", "\n", "\u00a0", "\u202f"};

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }

std::size_t leading_digits(std::string_view text) {
  return std::ranges::find_if_not(text, is_digit) - text.begin();
}

/// The seconds that `text` adds to its date, in UTC.
std::optional<double> time_in(const char* text) {
  if (*text == '\0') return 0;
  for (const char* format : {"%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M"}) {
    std::tm time{};
    const char* rest = *text == 'T' || *text == ' ' ? strptime(text + 1, format, &time) : nullptr;
    if (rest == nullptr) continue;
    double fraction = 0;
    if (*rest == '.') rest = std::from_chars(rest, rest + 1 + leading_digits(rest + 1), fraction).ptr;
    if (*rest != '\0' && std::string_view(rest) != " UTC") {
      rest = strptime(rest, " %z", &time);
      if (rest == nullptr || *rest != '\0') break;
    }
    return (time.tm_hour * 60 + time.tm_min) * 60 + time.tm_sec - time.tm_gmtoff + fraction;
  }
  return std::nullopt;
}

std::optional<double> date_by(const std::string& text, std::initializer_list<std::string_view> formats) {
  using namespace std::chrono;
  for (const std::string_view format : formats) {
    std::tm date{};
    date.tm_mday = 1;
    const char* rest = strptime(text.c_str(), std::string(format).c_str(), &date);
    if (rest == nullptr) continue;
    int number = date.tm_year + 1900;
    // Two digits at the end, as POSIX takes them.
    if (number < 100 && (format[1] == 'd' || format[1] == 'm') && is_digit(rest[-2]))
      number += number < 69 ? 2000 : 1900;
    const year_month_day day = year(number) / (date.tm_mon + 1) / date.tm_mday;
    if (const std::optional<double> seconds = time_in(rest); seconds && number >= 1000 && day.ok())
      return sys_days(day).time_since_epoch().count() + *seconds / 86'400;
  }
  return std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      consume(text, space);
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string folded(std::string_view text) {
  std::string result;
  for (text = trimmed(text); !text.empty(); text = trimmed(text.substr(1))) result += lower(text[0]);
  return result;
}

std::string loosened(std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    if (trimmed(text).size() < text.size()) result += ' ', text = trimmed(text);
    // The letters that have two cases take at most two bytes.
    const bool is_pair = (text[0] & 0xe0) == 0xc0 && text.size() > 1 && unicode != nullptr;
    result += is_pair ? fmt::format("\xc0{};", towlower_l((text[0] & 0x1f) << 6 | (text[1] & 0x3f), unicode))
                      : std::string(1, lower(text[0]));
    text.remove_prefix(is_pair ? 2 : 1);
  }
  return result;
}

bool MissingMarks::operator()(std::string_view cell, bool among_numbers) const {
  cell = trimmed(cell);
  if (spellings) return cell.empty() || std::ranges::count(*spellings, cell) > 0;
  const auto is_among = [&](std::initializer_list<std::string_view> marks) {
    return std::ranges::any_of(
        marks, [&](std::string_view mark) { return std::ranges::equal(cell, mark, {}, lower); });
  };
  if (version > 1 && !among_numbers && (cell == "Na" || cell == "Nan" || cell == "Null")) return false;
  return is_among({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}) ||
         (version > 1 && among_numbers &&
          is_among({"none", "nat", "-nan", "#na", "#n/a n/a", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}));
}

std::optional<double> number_in(std::string_view cell, char decimal) {
  cell = trimmed(cell);
  const bool negative = consume(cell, "-") || consume(cell, "\u2212");
  if (!negative) consume(cell, "+");
  if (cell.empty() || (!is_digit(cell[0]) && cell[0] != decimal)) return std::nullopt;

  std::string plain(cell.substr(0, leading_digits(cell)));
  cell.remove_prefix(plain.size());
  if (!plain.empty() && plain.size() <= 3 && plain[0] != '0') {
    for (const std::string_view mark : {decimal == '.' ? "," : ".", "'", "\u2019", " ", "\u00a0", "\u202f"}) {
      for (std::string_view rest = cell; consume(rest, mark) && leading_digits(rest) == 3; cell = rest) {
        plain += rest.substr(0, 3);
        rest.remove_prefix(3);
      }
    }
  }
  if (consume(cell, {&decimal, 1})) plain += '.';
  if (cell.starts_with('.')) return std::nullopt;
  plain += cell;

  double number = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error != std::errc() || end != plain.data() + plain.size()) return std::nullopt;
  return negative ? 0 - number : number;
}

std::optional<Quantity> quantity_in(std::string_view cell, char decimal) {
  if (const std::optional<double> number = number_in(cell, decimal)) return Quantity{*number, ""};
  cell = trimmed(cell);
  // Accountants put debts in brackets.
  const bool is_debt = cell.starts_with('(') && cell.ends_with(')');
  if (is_debt) cell = cell.substr(1, cell.size() - 2);
  for (const std::string_view unit : {"%", "$", "€", "£", "¥", "₹"}) {
    const std::size_t at = cell.find(unit);
    if (at == std::string::npos) continue;
    const std::string_view before = trimmed(cell.substr(0, at)),
                           after = trimmed(cell.substr(at + unit.size()));
    if (!after.empty() && !before.empty() && before != "-" && before != "+") break;
    if (const std::optional<double> number = number_in(std::string(before).append(after), decimal))
      return Quantity{is_debt ? -*number : *number, unit};
  }
  return std::nullopt;
}

std::optional<double> date_in(std::string_view cell, std::optional<bool> day_first) {
  const std::string text(trimmed(cell));
  if (const auto clear = date_by(text, {"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d %b %Y", "%d-%b-%Y",
                                        "%b %d, %Y", "%b %d %Y", "%b %Y"}))
    return clear;
  const std::optional<double> by_day = date_by(text, {"%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"});
  const std::optional<double> by_month = date_by(text, {"%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"});
  if (day_first) return *day_first ? by_day : by_month;
  return !by_day ? by_month : !by_month || by_month == by_day ? by_day : std::nullopt;
}

bool looks_numeric(std::string_view cell) {
  const auto is_letter = [](char letter) { return lower(letter) >= 'a' && lower(letter) <= 'z'; };
  if (std::ranges::none_of(cell, is_letter)) return std::ranges::any_of(cell, is_digit);
  return number_in(cell, '.') || number_in(cell, ',');
}

std::string category_in(std::string_view cell, char decimal) {
  cell = trimmed(cell);
  // Codes such as 007, and those too long for a double, keep their digits.
  const bool is_code = cell.starts_with('0') && leading_digits(cell) > 1;
  const std::optional<double> number = number_in(cell, decimal);
  if (number && !is_code && std::abs(*number) < 1e15) return fmt::format("{}", *number);
  const std::string word = folded(cell);
  return word == "true" || word == "false" ? word : std::string(cell);
}

std::optional<double> label_in(std::string_view cell, char decimal) {
  const std::string word = folded(category_in(cell, decimal));
  if (word == "1" || word == "true" || word == "yes") return 1;
  if (word == "0" || word == "false" || word == "no") return 0;
  return std::nullopt;
}

}  // namespace lamina::detail
