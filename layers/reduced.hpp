#pragma once

#include <lamina/layers/losses.hpp>

#include "framework/graph/primitives.hpp"

namespace lamina::detail {

/// The last step of a loss.
inline Value reduced(Value losses, lamina::Reduction reduction) {
  std::optional<bool>& sums = Trace::current().step.losses_are_sums;
  sums = sums.value_or(true) && reduction == lamina::Reduction::sum;
  switch (reduction) {
    case lamina::Reduction::mean: return mean(losses);
    case lamina::Reduction::sum: return sum(losses);
    case lamina::Reduction::batch_mean: return sum(losses) / losses.shape()[0];
    default: return losses;
  }
}

}  // namespace lamina::detail
