#pragma once

#include <functional>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/training/model.hpp>

namespace lamina {

/// For `Lbfgs`.
struct LbfgsOptions {
  /// The first length of step that each line search tries.
  double rate = 1;
  /// The most in one call of `step`, which also ends after 1.25 times as many evaluations.
  int iterations = 20;
  /// It stops once no element of the gradient is larger.
  double gradient_tolerance = 1e-7;
  /// It stops once the loss, or every parameter, changes by less.
  double change_tolerance = 1e-9;
  int history = 100;
};

/// torch.optim.LBFGS with a strong Wolfe line search. The loss runs on its parameters' device, and the search
/// on the host, which keeps `2 * history` copies of them in double.
class Lbfgs {
 public:
  /// `loss` is traced as a step's function is, and must give the same for the same parameters. Those that are
  /// frozen now are left alone.
  Lbfgs(const std::vector<NamedVariable>& parameters, std::function<Value()> loss,
        const LbfgsOptions& options = {});

  /// Between steps: moves the parameters on, and returns the loss where they end. If it throws, they are
  /// where its last whole iteration left them.
  double step();

 private:
  struct State;
  detail::Owner<State> state_;
};

}  // namespace lamina
