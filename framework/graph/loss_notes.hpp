#pragma once

#include <optional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

/// What one classifying loss compared.
struct Classification {
  Value scores;
  /// Labels, or probabilities in the shape of `scores`.
  Value target;
  /// The axis of `scores` that counts the classes. Without one, a score above `threshold` means yes.
  std::optional<int> axis = std::nullopt;
  double threshold = 0;
  /// Which labels count, unless all do.
  std::optional<Value> counted = std::nullopt;
  /// What the mean was divided by, if that depends on the labels.
  std::optional<Value> denominator = std::nullopt;
};

/// What the losses of a trace tell the metrics, so that the two agree.
struct LossNotes {
  std::vector<Classification> classifications;
};

}  // namespace lamina::detail
