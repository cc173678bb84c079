#pragma once

#include <optional>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct BatchNorm;
struct LayerNorm;
struct RmsNorm;
struct GroupNorm;
struct Adjustment;
}  // namespace detail

/// For `batch_norm`.
struct BatchNormOptions {
  double epsilon = 1e-5;
  /// The weight of each batch in the running statistics.
  double momentum = 0.1;
  /// Whether it learns a weight and a bias.
  bool affine = true;
};

struct detail::BatchNorm {
  BatchNormOptions options;

  static constexpr Shape output(Shape in) {
    require(in.rank() > 0, "batch_norm", "the input needs an axis of channels", {"input", in});
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.BatchNorm1d, 2d or 3d, by the input's rank. A training batch with a single value per channel
/// has no variance: it is normalised by the running statistics, and leaves them unchanged.
constexpr detail::BatchNorm batch_norm(const BatchNormOptions& options = {}) { return {options}; }

/// For `layer_norm`.
struct LayerNormOptions {
  /// How many of the last axes are normalised together.
  int axes = 1;
  double epsilon = 1e-5;
  /// Whether it learns a weight and, with `bias`, a bias.
  bool affine = true;
  bool bias = true;
};

struct detail::LayerNorm {
  LayerNormOptions options;

  constexpr Shape output(Shape in) const {
    require(options.axes > 0 && options.axes <= in.rank(), "layer_norm",
            "the input doesn't have that many axes", {"input", in}, {"axes", {options.axes}});
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.LayerNorm.
constexpr detail::LayerNorm layer_norm(const LayerNormOptions& options = {}) { return {options}; }

/// For `rms_norm`.
struct RmsNormOptions {
  /// How many of the last axes are normalised together.
  int axes = 1;
  /// By default the machine epsilon of float, or of double for doubles.
  std::optional<double> epsilon = std::nullopt;
  /// Whether it learns a weight.
  bool affine = true;
};

struct detail::RmsNorm {
  RmsNormOptions options;

  constexpr Shape output(Shape in) const {
    require(options.axes > 0 && options.axes <= in.rank(), "rms_norm",
            "the input doesn't have that many axes", {"input", in}, {"axes", {options.axes}});
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.RMSNorm.
constexpr detail::RmsNorm rms_norm(const RmsNormOptions& options = {}) { return {options}; }

/// For `group_norm`.
struct GroupNormOptions {
  double epsilon = 1e-5;
  /// Whether it learns a weight and a bias for each channel.
  bool affine = true;
};

struct detail::GroupNorm {
  int groups;
  GroupNormOptions options;

  constexpr Shape output(Shape in) const {
    require(in.rank() > 0 && groups > 0 && in[0] % groups == 0, "group_norm",
            "the groups must divide the channels", {"input", in}, {"groups", {groups}});
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.GroupNorm.
constexpr detail::GroupNorm group_norm(int groups, const GroupNormOptions& options = {}) {
  return {groups, options};
}

/// One learned number for each entry of an axis.
struct detail::Adjustment {
  int axis;
  bool multiplies;

  constexpr Shape output(Shape in) const {
    in.position(axis);
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// Adds "bias", which starts as zeros, along `axis` of each sample.
constexpr detail::Adjustment learned_bias(int axis = 0) { return {axis, false}; }
/// Multiplies by "weight", which starts as ones, along `axis` of each sample.
constexpr detail::Adjustment learned_scale(int axis = 0) { return {axis, true}; }

}  // namespace lamina
