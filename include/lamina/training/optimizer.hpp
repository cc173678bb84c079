#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/training/model.hpp>
#include <lamina/training/update_rules.hpp>

namespace lamina {
namespace detail {
class OptimizerState;
std::vector<NamedVariable> numbered_parameters(const std::vector<const Model*>& models);
}  // namespace detail

/// The parameters of several models. Each path starts with its model's position: "1.head.weight".
template <std::same_as<Model>... Models>
std::vector<NamedVariable> parameters_of(const Models&... models) {
  return detail::numbered_parameters({&models...});
}

/// Parameters with settings of their own: those that are under `prefix` and pass `where`.
struct ParameterGroup {
  /// Whole names: "1" takes "1.weight" but not "10.weight". Empty takes all.
  std::string prefix = {};
  std::function<bool(const std::string& path, const Variable& parameter)> where = {};
  std::optional<double> rate = std::nullopt;
  std::optional<double> weight_decay = std::nullopt;
  /// Replaces the optimizer's rule, with its rate and its schedule. The two fields above still apply.
  std::optional<UpdateRule> rule = std::nullopt;
};

/// For `Optimizer`.
struct OptimizerOptions {
  /// A parameter joins the first group that takes it. A group that is left empty is an error.
  std::vector<ParameterGroup> groups = {};
  /// Scales the gradients down if the norm of all of them together is larger.
  std::optional<double> clip_norm = std::nullopt;
  /// Updates at every so many calls of `minimize`, with the mean of their gradients.
  int accumulate = 1;
  /// Keeps an exponential average of the weights, of which each update leaves this share.
  std::optional<double> average_decay = std::nullopt;
};

/// An update rule, the parameters that it trains and its state for them.
class Optimizer {
 public:
  /// Trains the parameters of one model.
  Optimizer(const UpdateRule& rule, const Model& model, const OptimizerOptions& options = {});
  /// Trains several models. With options, pass `parameters_of(models...)`.
  template <std::same_as<Model>... Models>
  Optimizer(const UpdateRule& rule, const Model& first, const Model& second, const Models&... rest)
      : Optimizer(rule, parameters_of(first, second, rest...)) {}
  /// Trains any real variables.
  Optimizer(const UpdateRule& rule, const std::vector<NamedVariable>& parameters,
            const OptimizerOptions& options = {});
  /// The same, with their positions as their paths.
  Optimizer(const UpdateRule& rule, const std::vector<Variable>& parameters,
            const OptimizerOptions& options = {});

  /// Inside a step: one update against the gradient of the one-element `loss`. Parameters that the
  /// loss doesn't depend on are left alone, with their state.
  void minimize(Value loss);
  /// The rate before the schedule. `rate().set(...)` takes effect at the next step.
  Variable rate() const;
  /// That of one of the options' groups, which is `rate()` unless it has a rate or a rule of its own.
  Variable rate(std::size_t group) const;
  /// On the host: runs `action` with the average in place of the weights, then puts the weights back.
  void with_average(const std::function<void()>& action) const;
  /// Every variable that it keeps, such as "0.weight.exp_avg". With the weights, they fix its next updates.
  std::vector<NamedVariable> state() const;

 private:
  friend class detail::OptimizerState;
  detail::OptimizerState& self() const { return state_.get("Optimizer"); }

  detail::Owner<detail::OptimizerState> state_;
};

}  // namespace lamina
