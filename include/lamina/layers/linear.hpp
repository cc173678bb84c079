#pragma once

#include <lamina/graph/convolution.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {

struct LinearOptions {
  bool bias = true;
};

struct Linear {
  std::int64_t features;
  LinearOptions options;

  constexpr Shape output(Shape in) const {
    detail::require(in.rank() > 0, "linear", "the input needs an axis of features", in, {features});
    detail::require(features > 0, "linear", "the number of outputs must be positive", in, {features});
    in[-1] = features;
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.Linear: maps the last axis to `features`.
constexpr Linear linear(std::int64_t features, const LinearOptions& options = {}) {
  return {features, options};
}

struct Conv2d {
  std::int64_t filters;
  PerAxis kernel;
  ConvOptions options;

  constexpr Shape output(Shape in) const {
    const Shape window = detail::window_shape(kernel, 2);
    detail::require(kernel.fits(2), "conv2d", "the kernel needs two axes", in, window);
    return detail::convolved("conv2d", in, filters, window, options);
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.Conv2d.
constexpr Conv2d conv2d(std::int64_t filters, PerAxis kernel, const ConvOptions& options = {}) {
  return {filters, kernel, options};
}

}  // namespace lamina
