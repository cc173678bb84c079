#pragma once

#include <cstdint>
#include <optional>

#include <lamina/graph/variable.hpp>
#include <lamina/training/fit.hpp>

namespace lamina::detail {

/// The metrics of a pass over a data set. Their sums stay on the device until the end.
class Tally {
 public:
  /// Inside a step: counts a batch of `samples`, whose loss has just been traced.
  void add(Value loss, Value output, Value target, std::int64_t samples);
  void reset() const;
  /// After a pass over `samples`.
  Metrics metrics(std::int64_t samples) const;

 private:
  struct Mean {
    Variable total{0.0};
    /// What to divide by, unless that is the number of samples.
    std::optional<Variable> weight;

    void add(Value part, std::optional<Value> part_weight);
    void reset() const;
    double over(std::int64_t samples) const;
  };

  Mean loss_;
  std::optional<Mean> accuracy_;
};

}  // namespace lamina::detail
