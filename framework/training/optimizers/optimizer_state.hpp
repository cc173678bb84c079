#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lamina/training/optimizer.hpp>

#include "framework/graph/trace.hpp"
#include "framework/training/optimizers/rule.hpp"

namespace lamina::detail {

class OptimizerState {
 public:
  OptimizerState(const UpdateRule& rule, const std::vector<NamedVariable>& parameters,
                 const OptimizerOptions& options);
  static OptimizerState& of(const Optimizer& optimizer) { return optimizer.self(); }

  /// Returns the parameters that `loss` depends on.
  VariableSet minimize(Value loss) const;
  void with_average(const std::function<void()>& action) const;
  /// Those of the parameters, in the order of the vectors of counts.
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  friend class lamina::Optimizer;
  /// One for each parameter; none where the loss doesn't depend on it.
  using Gradients = std::vector<std::optional<Value>>;
  struct Group {
    Rule rule;
    Variable rate;
  };
  struct Trained {
    Variable weight;
    std::size_t group;
    std::vector<Variable> moments = {};
    std::optional<Variable> gradient_sum = std::nullopt;
    std::optional<Variable> average = std::nullopt;
  };
  /// The calls of `minimize` since the last update.
  struct Window {
    Variable calls;
    /// For each parameter, how many of them gave it a gradient.
    Variable gradients;
  };

  Variable listed(const std::string& name, const Variable& variable);
  void add_group(const ParameterGroup& settings, const UpdateRule& rule, const Variable& shared_rate);
  void add_parameter(const NamedVariable& parameter);

  Gradients gradients_of(Value loss) const;
  /// Replaces `gradients` by the window's means. Returns 1 for each parameter to update now, else 0.
  Value accumulate(Gradients& gradients, Value due) const;
  void update(const Gradients& gradients, std::optional<Value> chosen) const;
  void average(std::optional<Value> due) const;

  OptimizerOptions options_;
  std::vector<NamedVariable> listed_;
  std::set<std::string> names_;
  /// The options' groups, then one for all other parameters.
  std::vector<Group> groups_;
  std::vector<Trained> trained_;
  std::vector<std::string> paths_;
  Variable updates_{0.0};
  /// For each parameter, how many updates it has had.
  Variable counts_{0.0};
  std::optional<Window> window_;
};

}  // namespace lamina::detail
