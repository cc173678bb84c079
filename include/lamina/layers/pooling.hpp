#pragma once

#include <lamina/graph/convolution.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Pool;
struct AdaptivePool;
struct GlobalPool;
}  // namespace detail

struct detail::Pool {
  const char* name;
  int rank;
  bool averages;
  PerAxis kernel;
  PoolOptions options;

  constexpr Shape output(Shape in) const { return pooled(name, in, rank, kernel, options); }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.MaxPool1d, 2d and 3d.
constexpr detail::Pool max_pool1d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"max_pool1d", 1, false, kernel, options};
}
constexpr detail::Pool max_pool2d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"max_pool2d", 2, false, kernel, options};
}
constexpr detail::Pool max_pool3d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"max_pool3d", 3, false, kernel, options};
}
/// torch.nn.AvgPool1d, 2d and 3d.
constexpr detail::Pool avg_pool1d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"avg_pool1d", 1, true, kernel, options};
}
constexpr detail::Pool avg_pool2d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"avg_pool2d", 2, true, kernel, options};
}
constexpr detail::Pool avg_pool3d(PerAxis kernel, const PoolOptions& options = {}) {
  return {"avg_pool3d", 3, true, kernel, options};
}

struct detail::AdaptivePool {
  const char* name;
  bool averages;
  PerAxis size;

  constexpr Shape output(Shape in) const { return resized(name, in, size); }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.AdaptiveMaxPool1d, 2d or 3d, by the input's rank: pools to `size`, whatever the input's.
constexpr detail::AdaptivePool adaptive_max_pool(PerAxis size) { return {"adaptive_max_pool", false, size}; }
/// torch.nn.AdaptiveAvgPool1d, 2d or 3d.
constexpr detail::AdaptivePool adaptive_avg_pool(PerAxis size) { return {"adaptive_avg_pool", true, size}; }

struct detail::GlobalPool {
  const char* name;
  bool averages;

  constexpr Shape output(Shape in) const {
    require(in.rank() > 1, name, "the input needs channels and a spatial axis", {"input", in});
    return {in[0]};
  }
  Value operator()(Scope& self, Value x) const;
};
/// The largest of each channel: [channels, ...] becomes [channels].
constexpr detail::GlobalPool global_max_pool() { return {"global_max_pool", false}; }
/// The mean of each channel.
constexpr detail::GlobalPool global_avg_pool() { return {"global_avg_pool", true}; }

}  // namespace lamina
