#pragma once

#include <cstdint>

#include <lamina/graph/convolution.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Conv;
struct ConvTranspose;
}  // namespace detail

struct detail::Conv {
  const char* name;
  int rank;
  std::int64_t filters;
  PerAxis kernel;
  ConvOptions options;

  constexpr Shape output(Shape in) const {
    return convolved(name, in, filters, spatial_sizes(name, in, kernel, rank), options);
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.Conv1d, 2d and 3d.
constexpr detail::Conv conv1d(std::int64_t filters, PerAxis kernel, const ConvOptions& options = {}) {
  return {"conv1d", 1, filters, kernel, options};
}
constexpr detail::Conv conv2d(std::int64_t filters, PerAxis kernel, const ConvOptions& options = {}) {
  return {"conv2d", 2, filters, kernel, options};
}
constexpr detail::Conv conv3d(std::int64_t filters, PerAxis kernel, const ConvOptions& options = {}) {
  return {"conv3d", 3, filters, kernel, options};
}

struct detail::ConvTranspose {
  const char* name;
  int rank;
  std::int64_t filters;
  PerAxis kernel;
  ConvTransposeOptions options;

  constexpr Shape output(Shape in) const {
    return convolved(name, in, filters, spatial_sizes(name, in, kernel, rank), options);
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.ConvTranspose1d, 2d and 3d.
constexpr detail::ConvTranspose conv_transpose1d(std::int64_t filters, PerAxis kernel,
                                                 const ConvTransposeOptions& options = {}) {
  return {"conv_transpose1d", 1, filters, kernel, options};
}
constexpr detail::ConvTranspose conv_transpose2d(std::int64_t filters, PerAxis kernel,
                                                 const ConvTransposeOptions& options = {}) {
  return {"conv_transpose2d", 2, filters, kernel, options};
}
constexpr detail::ConvTranspose conv_transpose3d(std::int64_t filters, PerAxis kernel,
                                                 const ConvTransposeOptions& options = {}) {
  return {"conv_transpose3d", 3, filters, kernel, options};
}

}  // namespace lamina
