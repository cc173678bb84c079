#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina {

/// Any function of a batch's output and target. `fit` needs one element from it: the batch's mean loss.
using Loss = std::function<Value(Value output, Value target)>;

namespace detail {
struct JointLoss {
  std::function<Value(const std::vector<Value>& outputs, const std::vector<Value>& targets)> function;
  Value operator()(Value output, Value target) const { return function({output}, {target}); }
};
}  // namespace detail

/// A loss or a metric that `fit` and `evaluate` give all of a model's outputs, and all the fields that follow
/// its inputs, as two vectors of values. The built-in metrics compare the first of each.
inline Loss joint(decltype(detail::JointLoss::function) function) {
  return detail::JointLoss{std::move(function)};
}

}  // namespace lamina
