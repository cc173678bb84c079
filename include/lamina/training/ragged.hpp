#pragma once

#include <vector>

#include <lamina/training/dataset.hpp>

namespace lamina {

/// For `ragged_dataset`.
struct RaggedOptions {
  /// Those whose first axis differs between samples.
  std::vector<int> fields = {0};
  /// The most sizes that batches are padded to. Each needs a plan.
  int buckets = 4;
};

/// A data set of sequences, each sample a list of fields. In a batch, such a field is padded with zeros and
/// followed by its lengths, as i32 [batch]. But if it is the last field, the target, it has no lengths, and
/// is padded with -100 or, if it is real, with NaN.
Dataset ragged_dataset(const std::vector<std::vector<Tensor>>& samples, const RaggedOptions& options = {});

}  // namespace lamina
