#include <fmt/ranges.h>

#include <array>
#include <ostream>

#include <lamina/core/dtype.hpp>
#include <lamina/core/shape.hpp>

namespace lamina {

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

std::string to_string(DType dtype) {
  constexpr std::array names{"bool", "u8", "i32", "i64", "bf16", "f32", "f64", "f16"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::string to_string(Precision precision) {
  constexpr std::array names{"f32", "f64", "tf32", "bf16", "f16"};
  return names.at(static_cast<std::size_t>(precision));
}

}  // namespace lamina
