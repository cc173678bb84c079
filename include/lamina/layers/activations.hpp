#pragma once

// Each activation as a layer: the op of the same name, without its `Value`.

#include <lamina/graph/activations.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Softmax;
}

/// A function of each element, as a layer. All but the softmaxes have this type, so one can be chosen at run
/// time.
struct Activation {
  Value (*function)(Value x, double setting);
  double setting = 0;

  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& /*self*/, Value x) const { return function(x, setting); }
};

namespace detail {
template <Value (*Function)(Value)>
Value without_setting(Value x, double /*setting*/) {
  return Function(x);
}
}  // namespace detail

constexpr Activation relu() { return {detail::without_setting<relu>}; }
constexpr Activation sigmoid() { return {detail::without_setting<sigmoid>}; }
constexpr Activation tanh() { return {detail::without_setting<tanh>}; }
constexpr Activation silu() { return {detail::without_setting<silu>}; }
constexpr Activation leaky_relu(double slope = 0.01) { return {leaky_relu, slope}; }
constexpr Activation clipped_relu(double ceiling = 6) { return {clipped_relu, ceiling}; }
constexpr Activation elu(double alpha = 1) { return {elu, alpha}; }
constexpr Activation softplus(double beta = 1) { return {softplus, beta}; }
constexpr Activation gelu(const GeluOptions& options = {}) {
  return {[](Value x, double approximate) { return gelu(x, {approximate != 0}); },
          options.approximate ? 1.0 : 0.0};
}

struct detail::Softmax {
  Value (*function)(Value x, int axis);
  int axis;

  constexpr Shape output(Shape in) const {
    in.position(axis);
    return in;
  }
  Value operator()(Scope& /*self*/, Value x) const {
    return function(x, x.shape().erased(0).position(axis) + 1);
  }
};
/// Over `axis` of one sample. Both give float for bf16, since a loss usually follows.
constexpr detail::Softmax softmax(int axis = -1) { return {softmax, axis}; }
constexpr detail::Softmax log_softmax(int axis = -1) { return {log_softmax, axis}; }

}  // namespace lamina
