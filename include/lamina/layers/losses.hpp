#pragma once

// Each loss is a function of `Value`s, and without them an object to hand to `fit`. All give the mean
// over the batch. None broadcasts: shapes that differ are an error.

#include <lamina/graph/value.hpp>

namespace lamina {

struct CrossEntropyOptions {
  double label_smoothing = 0;
  /// The axis of one sample's logits that counts the classes.
  int axis = 0;
};

/// torch.nn.CrossEntropyLoss. The integer `labels` have the shape of `logits` without the class axis.
Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options = {});
/// torch.nn.MSELoss.
Value mse(Value output, Value target);

struct CrossEntropy {
  CrossEntropyOptions options;

  Value operator()(Value logits, Value labels) const { return cross_entropy(logits, labels, options); }
};
constexpr CrossEntropy cross_entropy(const CrossEntropyOptions& options = {}) { return {options}; }

struct Mse {
  Value operator()(Value output, Value target) const { return mse(output, target); }
};
constexpr Mse mse() { return {}; }

}  // namespace lamina
