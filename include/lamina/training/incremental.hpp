#pragma once

#include <cstdint>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/model.hpp>

namespace lamina {

/// Predictions for one sample that changes a few elements at a time, as a board does in a game engine. It
/// keeps the product of the model's first layer, which must be linear, in double. That layer's weight is
/// the one of the latest `reset`; its bias and all later layers are read afresh by every `output`.
class Incremental {
 public:
  /// To one element of the sample.
  struct Change {
    /// A position in the sample, in row-major order.
    std::int64_t index;
    /// What is added to that element.
    double amount;
  };

  /// Starts from a sample of zeros. It shares the model's parameters, and may outlive it.
  explicit Incremental(const Model& model);

  /// Starts again from one sample, with or without a batch axis.
  void reset(const Tensor& sample);
  /// Costs in proportion to the changes, whatever the sample's size. If an index is out of range or an
  /// amount isn't finite, it throws and changes nothing.
  void update(const std::vector<Change>& changes);
  /// What `predict` gives for a batch that holds just the present sample.
  Results output();

 private:
  struct State;
  State& self() const { return state_.get("Incremental"); }
  detail::Owner<State> state_;
};

}  // namespace lamina
