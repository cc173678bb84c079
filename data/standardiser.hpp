#pragma once

#include <array>
#include <vector>

#include <lamina/training/dataset.hpp>

namespace lamina::detail {

/// Bytes [n, channels, height, width] and ints [n], on the CPU.
struct LabelledImages {
  Tensor pixels;
  Tensor labels;
};

/// Turns bytes into floats, by the mean and deviation that each channel has in a training set.
class Standardiser {
 public:
  explicit Standardiser(const LabelledImages& train);
  Dataset operator()(const LabelledImages& images) const;

 private:
  /// For each channel, what each level becomes.
  std::vector<std::array<float, 256>> tables_;
};

}  // namespace lamina::detail
