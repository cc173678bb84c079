#pragma once

// Identity and dropout.

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Identity;
struct Dropout;
}  // namespace detail

struct detail::Identity {
  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& /*self*/, Value x) const { return x; }
};
/// Passes its input on.
constexpr detail::Identity identity() { return {}; }

struct detail::Dropout {
  double rate;
  bool whole_channels = false;

  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& self, Value x) const;
};
/// In training, zeroes each element with probability `rate` and scales the rest by 1 / (1 - `rate`).
constexpr detail::Dropout dropout(double rate = 0.5) {
  const bool valid = rate >= 0 && rate <= 1;
  if (!valid) throw Error("dropout: the rate must be between 0 and 1");
  return {rate};
}
/// torch.nn.Dropout1d, 2d or 3d: the same for each channel of each sample as a whole.
constexpr detail::Dropout channel_dropout(double rate = 0.5) { return {dropout(rate).rate, true}; }

}  // namespace lamina
