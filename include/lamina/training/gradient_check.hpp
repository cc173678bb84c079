#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include <lamina/training/fit.hpp>

namespace lamina {

struct GradientOptions {
  /// By default the GPU where there is one.
  std::optional<Device> device = std::nullopt;
  /// The number of random samples. With a target, its first axis decides instead.
  std::int64_t batch = 3;
  Mode mode = Mode::train;
  /// Fixes the inputs, the weights and dropout.
  std::uint64_t seed = 0;
  /// How far each element is moved either way.
  double step = 1e-6;
  /// The relative difference allowed, on top of what rounding costs the finite difference.
  double tolerance = 1e-6;
};

/// The worst element of one input or parameter.
struct GradientEntry {
  /// "input", or the parameter's path.
  std::string name;
  std::vector<std::int64_t> index;
  double backprop = 0;
  double numeric = 0;
  bool passed = false;
};

struct GradientReport {
  std::vector<GradientEntry> entries;

  bool passed() const;
  explicit operator bool() const { return passed(); }
};

/// A line for each entry.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

namespace detail {
GradientReport check_model(const Model& model, const Loss& loss, const std::optional<Tensor>& target,
                           const GradientOptions& options);

inline ModelOptions in_double(const GradientOptions& options) {
  return {.device = options.device, .precision = Precision::f64, .seed = options.seed};
}
}  // namespace detail

/// Compares backprop with central differences, in double, for every element of the input and of the
/// parameters of a new model of `network`. What is differentiated is a random weighted sum of the outputs.
template <class Layers>
GradientReport check_gradients(const Network<Layers>& network, const GradientOptions& options = {}) {
  return detail::check_model(Model(network, detail::in_double(options)), {}, std::nullopt, options);
}
/// The same for `loss` against a batch of targets.
template <class Layers>
GradientReport check_gradients(const Network<Layers>& network, const Loss& loss, const Tensor& target,
                               const GradientOptions& options = {}) {
  return detail::check_model(Model(network, detail::in_double(options)), loss, target, options);
}

}  // namespace lamina
