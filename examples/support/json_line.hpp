#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace support {

struct Field {
  std::string name;
  std::variant<std::string, std::int64_t, double> value;
};

/// Prints one JSON object on a line of its own. NaN becomes null.
void print_json(const std::vector<Field>& fields);
double rounded(double number, int decimals);

}  // namespace support
