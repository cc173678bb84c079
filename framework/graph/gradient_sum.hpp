#pragma once

#include <optional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

/// Adds up the gradients that reach one value. That of a slice is padded to the whole, so adding those of
/// many slices would cost the square of their number. They are concatenated instead.
class GradientSum {
 public:
  void add(Value part);
  /// None if nothing was added.
  std::optional<Value> total();

 private:
  void add_at_once(Value part);
  void add_side_by_side(std::vector<Value> padded);

  std::optional<Value> sum_;
  /// Gradients of slices, perhaps reshaped or permuted since.
  std::vector<Value> slices_;
};

}  // namespace lamina::detail
