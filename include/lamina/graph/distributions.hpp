#pragma once

// As in torch.distributions. They live inside a step, like the values that they hold.

#include <lamina/graph/random.hpp>

namespace lamina {

/// The two broadcast, and so does each result.
struct Normal {
  Value mean;
  Value deviation;

  /// Gradients flow through a sample to the mean and the deviation, as with `rsample`.
  Value sample(const Random& random) const;
  Value log_prob(Value x) const;
  Value entropy() const;
};

/// Over the last axis of `logits`. One of minus infinity is impossible.
struct Categorical {
  Value logits;

  Value sample(const Random& random) const { return random.categorical(logits); }
  /// `classes` have the shape of `logits` without its last axis.
  Value log_prob(Value classes) const;
  Value entropy() const;
};

}  // namespace lamina
