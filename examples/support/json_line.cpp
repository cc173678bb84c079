#include "examples/support/json_line.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>

namespace support {

void print_json(const std::vector<Field>& fields) {
  nlohmann::ordered_json object;
  for (const Field& field : fields) {
    std::visit([&](const auto& value) { object[field.name] = value; }, field.value);
  }
  // Paths needn't be UTF-8.
  std::puts(object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace).c_str());
  std::fflush(stdout);
}

double rounded(double number, int decimals) {
  const double scale = std::pow(10.0, decimals);
  return std::round(number * scale) / scale;
}

}  // namespace support
