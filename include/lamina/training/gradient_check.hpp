#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include <lamina/training/fit.hpp>

namespace lamina {

/// For `check_gradients`.
struct GradientOptions {
  /// By default the GPU where there is one.
  std::optional<Device> device = std::nullopt;
  /// The number of random samples that a network is given. With a target, its first axis decides instead.
  std::int64_t batch = 3;
  Mode mode = Mode::train;
  /// Fixes the inputs, the weights, dropout and which elements are sampled.
  std::uint64_t seed = 0;
  /// The first step tried: an element `x` moves by `step * max(|x|, 1)`.
  double step = 1e-5;
  /// The relative difference allowed, on top of what rounding costs the finite difference.
  double tolerance = 1e-6;
  /// How many elements of each tensor are checked one by one. Random directions cover the others.
  std::int64_t samples = 128;
  /// Any but `f64` also holds the plan in that precision against the one in double.
  Precision precision = Precision::f64;
};

/// The worst element of one input, parameter or output.
struct GradientEntry {
  /// The parameter's path, "input" or "output"; "input0", "input1" and so on where there are several.
  std::string name;
  std::vector<std::int64_t> index;
  /// What the plan under test gave.
  double backprop = 0;
  /// What it was held against: the finite difference for `f64`, else the plan in double.
  double numeric = 0;
  /// No element is wrong, and at least nine in ten were verified.
  bool passed = false;
  /// The element at `index` is wrong, rather than right or impossible to judge.
  bool wrong = false;
  /// How many of the tensor's `size` elements were found right, alone or as part of a direction.
  std::int64_t verified = 0;
  std::int64_t size = 0;
  Precision precision = Precision::f64;
};

/// What `check_gradients` found.
struct GradientReport {
  std::vector<GradientEntry> entries;

  /// Whether every entry passed.
  bool passed() const;
  explicit operator bool() const { return passed(); }
  /// Becomes GoogleTest's `AssertionResult`, so that a failed `EXPECT_TRUE(report)` prints the report.
  template <class Assertion>
    requires requires(Assertion assertion) { assertion.failure_message(); }
  operator Assertion() const {
    return Assertion(passed()) << '\n' << *this;
  }
};

/// A line for each entry.
std::string to_string(const GradientReport& report);
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

namespace detail {
using ModelMaker = std::function<Model(const ModelOptions&)>;
using ValueFunction = std::function<std::vector<Value>(const std::vector<Value>&)>;

GradientReport check_model(const ModelMaker& make, const Loss& loss, const std::optional<Tensor>& target,
                           const GradientOptions& options);
GradientReport check_function(const ValueFunction& function, const std::vector<Tensor>& arguments,
                              const GradientOptions& options);
}  // namespace detail

/// Holds backprop against finite differences, in double, for the input and every parameter of a new model
/// of `network`. What is differentiated is a random weighted sum of the outputs.
template <class Layers>
GradientReport check_gradients(const Network<Layers>& network, const GradientOptions& options = {}) {
  return detail::check_model([&](const ModelOptions& chosen) { return Model(network, chosen); }, {},
                             std::nullopt, options);
}
/// The same for `loss` against a batch of targets.
template <class Layers>
GradientReport check_gradients(const Network<Layers>& network, const Loss& loss, const Tensor& target,
                               const GradientOptions& options = {}) {
  return detail::check_model([&](const ModelOptions& chosen) { return Model(network, chosen); }, loss, target,
                             options);
}
/// The same for a layer with one value for each of `inputs(...)`.
template <std::size_t Count, class Layer>
GradientReport check_gradients(const std::array<Input, Count>& inputs, const Layer& layer,
                               const GradientOptions& options = {}) {
  return detail::check_model([&](const ModelOptions& chosen) { return Model(inputs, layer, chosen); }, {},
                             std::nullopt, options);
}
/// The same for any function that a `Step` takes, at `arguments`. Integer ones are passed on unchecked.
template <class Function>
  requires(!requires { typename Function::IsNetwork; })
GradientReport check_gradients(Function function, const std::vector<Tensor>& arguments,
                               const GradientOptions& options = {}) {
  return detail::check_function(
      [&](const std::vector<Value>& values) { return detail::invoke(function, values); }, arguments, options);
}

}  // namespace lamina
