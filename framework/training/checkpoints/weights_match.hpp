#pragma once

#include <map>
#include <string>
#include <vector>

#include <lamina/training/model.hpp>

namespace lamina::detail {

/// How the tensors on offer, by their paths and shapes, meet a model's.
struct WeightsMatch {
  /// Each variable that is offered a tensor of its shape, once, under the first such path.
  std::vector<NamedVariable> found;
  Skipped skipped;
  /// A phrase for each thing skipped.
  std::vector<std::string> faults;

  /// A tied variable needs only one of its paths.
  WeightsMatch(const Model& model, const std::map<std::string, Shape>& offered);
};

}  // namespace lamina::detail
