#pragma once

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {

struct BatchNormOptions {
  double epsilon = 1e-5;
  /// The weight of each batch in the running statistics.
  double momentum = 0.1;
  /// Whether it learns a weight and a bias.
  bool affine = true;
};

struct BatchNorm {
  BatchNormOptions options;

  static constexpr Shape output(Shape in) {
    detail::require(in.rank() > 0, "batch_norm", "the input needs an axis of channels", in, in);
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.BatchNorm1d, 2d or 3d, by the input's rank. A training batch with a single value per channel
/// has no variance: it is normalised by the running statistics, and leaves them unchanged.
constexpr BatchNorm batch_norm(const BatchNormOptions& options = {}) { return {options}; }

}  // namespace lamina
