#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lamina/graph/loss.hpp>
#include <lamina/graph/variable.hpp>
#include <lamina/training/metrics.hpp>
#include <lamina/training/model.hpp>

#include "framework/graph/step_context.hpp"

namespace lamina::detail {

/// The metrics of a pass over a data set. Their sums stay on the device until the end.
class Tally {
 public:
  explicit Tally(const std::vector<Metric>& custom = {});

  struct Counted {
    Value output, target, loss;
    /// If the loss classifies.
    std::optional<Classification> compared;
  };
  /// Inside a step: runs `model` and `loss` on a batch's fields, and counts the batch.
  Counted add(const Model& model, Mode mode, const Loss& loss_of, std::vector<Value> fields);
  void reset() const;
  /// After a pass over `samples`.
  Metrics metrics(std::int64_t samples) const;
  /// Whether some batch's loss was NaN. The mean is NaN as well if the loss ignored every label.
  bool met_nan() const;
  /// All that `metrics` depends on. The names and the variables are the same from construction on.
  std::vector<NamedVariable> state() const;

 private:
  struct Mean {
    enum Divisor { unmeasured, by_samples, by_weight };

    Variable total{0.0};
    Variable weight{0.0};
    /// Set by tracing, and a variable so that a restored tally knows it without any.
    Variable divisor{unmeasured};

    void add(Value part, std::optional<Value> part_weight = std::nullopt) const;
    double over(std::int64_t samples) const;
  };

  void count(const Counted& batch);

  Mean loss_;
  Mean accuracy_;
  Mean absolute_error_;
  Mean squared_error_;
  std::vector<std::pair<Metric, Mean>> custom_;
};

}  // namespace lamina::detail
