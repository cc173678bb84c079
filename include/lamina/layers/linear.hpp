#pragma once

#include <cstdint>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Linear;
struct Lora;
}  // namespace detail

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

/// For `lora`.
struct LoraOptions {
  std::int64_t rank = 8;
  /// The adapter's product is scaled by `alpha / rank`.
  double alpha = 8;
  /// On the adapter's input.
  double dropout = 0;
};

struct detail::Lora {
  Linear layer;
  LoraOptions options;

  constexpr Shape output(Shape in) const {
    require(options.rank > 0, "lora", "the rank must be positive", {"input", in}, {"rank", {options.rank}});
    return layer.output(in);
  }
  Value operator()(Scope& self, Value x) const;
};
/// `layer` with a low-rank adapter, "lora_A.weight" and "lora_B.weight" as in peft, which at first adds
/// nothing.
constexpr detail::Lora lora(const detail::Linear& layer, const LoraOptions& options = {}) {
  return {layer, options};
}

}  // namespace lamina
