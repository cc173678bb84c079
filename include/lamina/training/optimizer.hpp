#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include <lamina/training/model.hpp>

namespace lamina {

/// The factor on the learning rate, given the number of updates made so far as a double.
using Schedule = std::function<Value(Value step)>;

/// Rises linearly to 1 over the first `warmup` share of `steps` updates, then falls linearly to 0.
Schedule warmup_decay(std::int64_t steps, double warmup = 0.2);

/// torch.optim.SGD.
struct Sgd {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  Schedule schedule = {};
};

/// torch.optim.Adam.
struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Added to the gradient (an L2 penalty).
  double weight_decay = 0;
  Schedule schedule = {};
};

using UpdateRule = std::variant<Sgd, Adam>;

/// An update rule, the parameters that it trains and its state for them.
class Optimizer {
 public:
  /// Trains the parameters of one or more models.
  template <std::same_as<Model>... Models>
  Optimizer(const UpdateRule& rule, const Model& first, const Models&... rest)
      : Optimizer(rule, parameters_of({&first, &rest...})) {}
  /// Trains any real variables.
  Optimizer(const UpdateRule& rule, const std::vector<Variable>& parameters);
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// Inside a step: one update against the gradient of the one-element `loss`. Parameters that the
  /// loss doesn't depend on are left alone, with their state.
  void minimize(Value loss);
  /// The rate before the schedule. `rate().set(...)` takes effect at the next step.
  Variable rate() const;

 private:
  static std::vector<Variable> parameters_of(const std::vector<const Model*>& models);

  struct State;
  State& self() const;
  std::unique_ptr<State> state_;
};

}  // namespace lamina
