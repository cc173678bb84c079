#pragma once

// Layers without parameters that need no window.

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {

struct Identity {
  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& /*self*/, Value x) const { return x; }
};
constexpr Identity identity() { return {}; }

/// A function of each element, as a layer.
struct Activation {
  Value (*function)(Value);

  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& /*self*/, Value x) const { return function(x); }
};
constexpr Activation relu() { return {relu}; }
constexpr Activation sigmoid() { return {sigmoid}; }

struct Flatten {
  static constexpr Shape output(Shape in) { return {in.size()}; }
  Value operator()(Scope& self, Value x) const;
};
/// Makes each sample one axis, in channel, height, width order.
constexpr Flatten flatten() { return {}; }

struct Dropout {
  double rate;

  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& self, Value x) const;
};
/// In training, zeroes each element with probability `rate` and scales the rest by 1 / (1 - `rate`).
constexpr Dropout dropout(double rate = 0.5) {
  const bool valid = rate >= 0 && rate <= 1;
  if (!valid) throw Error("dropout: the rate must be between 0 and 1");
  return {rate};
}

}  // namespace lamina
