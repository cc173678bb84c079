#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lamina/training/optimizer.hpp>

#include "framework/graph/trace.hpp"
#include "framework/training/optimizers/loss_scale.hpp"
#include "framework/training/optimizers/rule.hpp"

namespace lamina::detail {

/// How one call of `minimize` counts among those that accumulate.
struct CallWeight {
  Value share;
  /// The gradients are added up, and not averaged.
  bool sums = false;
};

class OptimizerState : public std::enable_shared_from_this<OptimizerState> {
 public:
  /// A tensor in the shape of a variable, which the optimizer keeps for it.
  struct Kept {
    std::string name;
    double initial = 0;
    std::optional<Variable> variable = std::nullopt;
  };
  /// A parameter, or for the average alone, real state of its model. A frozen one costs no memory, as all
  /// that is kept for it is made when it first isn't.
  struct Tracked {
    std::string path;
    Variable weight;
    std::size_t group = 0;
    /// The rule's moments, then any sum of gradients, then any average.
    std::vector<Kept> kept = {};

    bool has_state() const { return kept.empty() || kept[0].variable; }
  };

  OptimizerState(const UpdateRule& rule, const std::vector<NamedVariable>& parameters,
                 const OptimizerOptions& options);
  static OptimizerState& of(const Optimizer& optimizer) { return optimizer.self(); }

  /// Returns the parameters that `loss` depends on.
  VariableSet minimize(Value loss, const std::optional<CallWeight>& weight = std::nullopt);
  /// Between steps: updates with the calls that have accumulated, if there are any.
  void apply_leftovers(Device device);
  void with_average(const std::function<void()>& action) const;

  /// The variables that belong to no one parameter.
  const std::vector<NamedVariable>& common() const { return common_; }
  /// The parameters come first, in the order of the vectors of counts.
  std::vector<Tracked>& tracked() { return tracked_; }
  std::size_t parameters() const { return parameters_; }
  /// Gives it the state that it starts from.
  void reset(Tracked& tracked) const;
  /// It joins the common variables when it is first needed.
  const LossScale& loss_scale();

 private:
  friend class lamina::Optimizer;
  /// One for each parameter; none where the loss doesn't depend on it.
  using Gradients = std::vector<std::optional<Value>>;
  struct Group {
    Rule rule;
    Variable rate;
  };
  /// The calls of `minimize` since the last update.
  struct Window {
    Variable calls;
    /// What the sums of their gradients are to be divided by.
    Variable weight;
    /// For each parameter, how many of them gave it a gradient.
    Variable gradients;
  };

  std::string claimed(const std::string& name);
  Variable listed(const std::string& name, const Variable& variable);
  Variable new_rate(const std::string& name, double rate);
  void add_group(const ParameterGroup& settings, const UpdateRule& rule, const Variable& shared_rate);
  void add_parameter(const NamedVariable& parameter);
  void add_statistics();
  void make_missing_state();

  Gradients gradients_of(Value loss) const;
  /// `due` says whether accumulated gradients are applied now.
  void advance(Gradients gradients, std::optional<Value> due, const CallWeight& weight, bool is_scaled);
  /// Replaces `gradients` by the window's means. Returns 1 for each parameter to update now, else 0.
  Value accumulate(Gradients& gradients, Value due, const CallWeight& weight) const;
  void update(const Gradients& gradients, std::optional<Value> chosen) const;
  void average(std::optional<Value> due) const;

  OptimizerOptions options_;
  std::vector<NamedVariable> common_;
  std::set<std::string> names_;
  /// The options' groups, then one for all other parameters.
  std::vector<Group> groups_;
  std::vector<Tracked> tracked_;
  std::size_t parameters_ = 0;
  Variable updates_{0.0};
  /// For each parameter, how many updates it has had.
  Variable counts_{0.0};
  std::optional<Window> window_;
  std::optional<LossScale> loss_scale_;
};

}  // namespace lamina::detail
