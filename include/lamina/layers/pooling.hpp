#pragma once

#include <lamina/graph/convolution.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {

struct MaxPool2d {
  PerAxis kernel;
  PoolOptions options;

  constexpr Shape output(Shape in) const { return detail::pooled("max_pool2d", in, 2, kernel, options); }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.MaxPool2d.
constexpr MaxPool2d max_pool2d(PerAxis kernel, const PoolOptions& options = {}) { return {kernel, options}; }

struct GlobalAvgPool {
  static constexpr Shape output(Shape in) {
    detail::require(in.rank() > 1, "global_avg_pool", "the input needs channels and a spatial axis", in, in);
    return {in[0]};
  }
  Value operator()(Scope& self, Value x) const;
};
/// The mean of each channel: [channels, ...] becomes [channels].
constexpr GlobalAvgPool global_avg_pool() { return {}; }

}  // namespace lamina
