#pragma once

#include <lamina/core/shape.hpp>

namespace lamina::detail {

/// A shape in a message, with what it is the shape of.
struct Labelled {
  const char* label = nullptr;
  Shape shape = {};
};

[[noreturn]] void throw_misfit(const char* layer, const char* reason, const Labelled& a, const Labelled& b);

/// Throws "layer: reason: a and b". In a constant expression the compiler prints this call instead.
constexpr void require(bool fits, const char* layer, const char* reason, const Labelled& a,
                       const Labelled& b = {}) {
  if (!fits) throw_misfit(layer, reason, a, b);
}

}  // namespace lamina::detail
