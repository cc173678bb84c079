#pragma once

#include <lamina/core/shape.hpp>

namespace lamina::detail {

[[noreturn]] void throw_misfit(const char* layer, const char* reason, const Shape& a, const Shape& b);

/// Throws "layer: reason: a and b". In a constant expression the compiler prints this call instead.
constexpr void require(bool fits, const char* layer, const char* reason, const Shape& a, const Shape& b) {
  if (!fits) throw_misfit(layer, reason, a, b);
}

}  // namespace lamina::detail
