#include "framework/graph/graph.hpp"

#include <bit>
#include <limits>

namespace lamina::detail {

Number Number::of(double value, DType dtype) { return Number{.real = value}.converted(DType::f64, dtype); }

Number Number::converted(DType from, DType to) const {
  return with_type(to, [&]<class T>(T) {
    const T value = is_real(from) ? static_cast<T>(real) : static_cast<T>(integer);
    return is_real(to) ? Number{.real = static_cast<double>(value)}
                       : Number{.integer = static_cast<std::int64_t>(value)};
  });
}

bool Number::operator==(const Number& other) const {
  return std::bit_cast<std::int64_t>(real) == std::bit_cast<std::int64_t>(other.real) &&
         integer == other.integer;
}

Number Reduction::identity(DType dtype) const {
  if (combine == Fn::add) return {};
  const bool lowest = combine == Fn::maximum;
  if (is_real(dtype)) return {.real = (lowest ? -1 : 1) * std::numeric_limits<double>::infinity()};
  return with_type(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    return Number{.integer = static_cast<std::int64_t>(lowest ? Limits::lowest() : Limits::max())};
  });
}

}  // namespace lamina::detail
