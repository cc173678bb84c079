#include "data/tables/table_cells.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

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

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 8> marks{"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"};
  cell = trimmed(cell);
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return std::ranges::equal(cell, mark, {}, lower); });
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

bool looks_numeric(std::string_view cell) {
  const auto is_letter = [](char letter) { return lower(letter) >= 'a' && lower(letter) <= 'z'; };
  if (std::ranges::none_of(cell, is_letter)) return std::ranges::any_of(cell, is_digit);
  return number_in(cell, '.') || number_in(cell, ',');
}

std::string category_in(std::string_view cell, char decimal) {
  if (is_missing(cell)) return {};
  cell = trimmed(cell);
  // Codes such as 007, and those too long for a double, keep their digits.
  const bool is_code = cell[0] == '0' && leading_digits(cell) > 1;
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
