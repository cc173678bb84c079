#pragma once

// The library's own kernels that are no program: each has `size()` elements, and `write(at)` for one of them.

#include <variant>

#include <lamina/graph/custom_op.hpp>

#include "framework/graph/sorting.hpp"
#include "framework/graph/stencils.hpp"

namespace lamina::detail {

using ElementWork = std::variant<Perturb<float>, Perturb<double>, Combine<float>, Combine<double>, Merge,
                                 FindStarts, FoldByKey<float>, FoldByKey<double>>;
/// Queues the kernel of the stream's device. Defined where the backends are named.
void run_elements(const ElementWork& work, const Stream& stream);

/// An op that runs what `describe(call, T{})` gives, where `T` is double if the output is, else float.
template <class Describe>
CustomOp element_op(const char* name, Describe describe) {
  const auto kernel = [describe](const OpCall& call) {
    const bool is_double = call.output_dtype() == DType::f64;
    run_elements(is_double ? ElementWork(describe(call, 0.0)) : ElementWork(describe(call, 0.0F)),
                 call.stream());
  };
  return {.name = name, .cpu = kernel, .cuda = kernel};
}

}  // namespace lamina::detail
