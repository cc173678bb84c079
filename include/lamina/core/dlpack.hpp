#pragma once

// Tensors shared with other libraries, without a copy. Using one takes <dlpack/dlpack.h>.

#include <lamina/core/tensor.hpp>

struct DLManagedTensor;

namespace lamina {

/// A view of a row-major tensor, whose values must be ready. Its deleter is called once the last copy of the
/// view has gone. If this throws, `tensor` is still the caller's.
Tensor from_dlpack(DLManagedTensor* tensor);
/// Waits for the tensor's device. The memory lives until the result's deleter is called.
DLManagedTensor* to_dlpack(const Tensor& tensor);

}  // namespace lamina
