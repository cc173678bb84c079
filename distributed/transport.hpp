#pragma once

#include <memory>
#include <vector>

#include <lamina/graph/custom_op.hpp>

namespace lamina::detail {

/// Tensors of one type, at `offsets` in a vector of `size`, to be summed over the ranks together.
struct Bucket {
  Device device;
  DType dtype;
  std::vector<Value> parts = {};
  std::vector<std::int64_t> offsets = {};
  std::int64_t size = 0;
};

/// Adds sums over the ranks to the step being traced. All ranks must start them in one order.
class Transport {
 public:
  struct Sum {
    /// What a later sum waits for, to keep the order.
    Value started;
    /// Gives the bucket's vector. The wait for it begins only once `before` has been computed.
    std::function<Value(Value before)> finish;
  };

  virtual ~Transport() = default;
  /// `inputs` are the bucket's parts, and after them whatever else it must wait for.
  virtual Sum start(const Bucket& bucket, const std::vector<Value>& inputs) = 0;
};

}  // namespace lamina::detail
