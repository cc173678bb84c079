#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/variable.hpp>
#include <lamina/training/update_rules.hpp>

namespace lamina::detail {

/// One parameter's update. Factors that depend on its count of updates are computed for all parameters
/// at once, as a vector, which makes them one small kernel.
struct Update {
  const std::vector<Variable>& moments;
  std::int64_t position;
  const std::string& path;
  Value weight;
  Value gradient;
  Value rate;
  /// They include this update.
  Value all_counts;
  /// Whether the update takes place, if only the device knows.
  std::optional<Value> due;
  std::map<int, Value>& factors;

  /// This parameter's element of a vector.
  Value own(Value all) const {
    return reshape(slice(cast(all, gradient.dtype()), 0, position, position + 1), {});
  }
  /// The same for the rule's vector number `which`, which `make` traces once for each group.
  Value own(int which, const std::function<Value()>& make) const {
    if (!factors.contains(which)) factors.emplace(which, make());
    return own(factors.at(which));
  }
  /// Assigns `value` if the update is due, and returns it.
  Value keep(const Variable& variable, Value value) const {
    variable.assign(due ? where(*due, value, variable) : value);
    return value;
  }
};

/// All that an optimizer needs to know about an update rule.
struct Rule {
  /// A tensor that is kept for each parameter, under PyTorch's name.
  struct Moment {
    std::string name;
    double initial = 0;
  };

  static const Rule& of(const UpdateRule& rule) { return *rule.rule_; }

  double rate;
  double weight_decay;
  /// The decay shrinks the weight itself, rather than joining the gradient.
  bool decoupled;
  Schedule schedule;
  std::vector<Moment> moments;
  /// Advances the moments, and gives what to subtract from the weight.
  std::function<Value(const Update&)> change;
};

}  // namespace lamina::detail
