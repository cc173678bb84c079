#pragma once

#include <cstdint>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Linear;
}

/// For `linear`.
struct LinearOptions {
  bool bias = true;
};

struct detail::Linear {
  std::int64_t features;
  LinearOptions options;

  constexpr Shape output(Shape in) const {
    require(in.rank() > 0, "linear", "the input needs an axis of features", {"input", in},
            {"outputs", {features}});
    require(features > 0, "linear", "the number of outputs must be positive", {"input", in},
            {"outputs", {features}});
    in[-1] = features;
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.Linear: maps the last axis to `features`.
constexpr detail::Linear linear(std::int64_t features, const LinearOptions& options = {}) {
  return {features, options};
}

}  // namespace lamina
