#pragma once

// Each activation as a layer: the op of the same name, without its `Value`.

#include <lamina/graph/activations.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Softmax;
struct ActivationFunction {
  Value (*function)(Value x, double setting);
  double setting = 0;
};
}  // namespace detail

/// A function of each element, as a layer. All but the softmaxes have this type, so one can be chosen at run
/// time.
class Activation {
 public:
  constexpr Activation(detail::ActivationFunction computed) : computed_(computed) {}

  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& /*self*/, Value x) const { return computed_.function(x, computed_.setting); }

 private:
  detail::ActivationFunction computed_;
};

namespace detail {
template <Value (*Function)(Value)>
Value without_setting(Value x, double /*setting*/) {
  return Function(x);
}
}  // namespace detail

constexpr Activation relu() { return detail::ActivationFunction{detail::without_setting<relu>}; }
constexpr Activation sigmoid() { return detail::ActivationFunction{detail::without_setting<sigmoid>}; }
constexpr Activation tanh() { return detail::ActivationFunction{detail::without_setting<tanh>}; }
constexpr Activation silu() { return detail::ActivationFunction{detail::without_setting<silu>}; }
constexpr Activation leaky_relu(double slope = 0.01) { return detail::ActivationFunction{leaky_relu, slope}; }
constexpr Activation clipped_relu(double ceiling = 6) {
  return detail::ActivationFunction{clipped_relu, ceiling};
}
constexpr Activation elu(double alpha = 1) { return detail::ActivationFunction{elu, alpha}; }
constexpr Activation softplus(double beta = 1) { return detail::ActivationFunction{softplus, beta}; }
constexpr Activation gelu(const GeluOptions& options = {}) {
  return detail::ActivationFunction{[](Value x, double approximate) { return gelu(x, {approximate != 0}); },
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
/// Over `axis` of one sample. Both give float for bf16 and f16, since a loss usually follows.
constexpr detail::Softmax softmax(int axis = -1) { return {softmax, axis}; }
constexpr detail::Softmax log_softmax(int axis = -1) { return {log_softmax, axis}; }

}  // namespace lamina
