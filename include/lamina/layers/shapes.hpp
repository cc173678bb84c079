#pragma once

// Layers that rearrange, pad or enlarge each sample.

#include <cstdint>

#include <lamina/graph/scope.hpp>
#include <lamina/graph/window.hpp>

namespace lamina {
namespace detail {
struct Reshape;
struct Permute;
struct Pad;
struct Upsample;
}  // namespace detail

struct detail::Reshape {
  Shape shape;

  constexpr Shape output(Shape in) const {
    Shape out = shape;
    int open = -1;
    for (int axis = 0; axis < out.rank(); ++axis) {
      if (out[axis] == -1 && open < 0) out[open = axis] = 1;
      require(out[axis] > 0, "reshape", "the sizes must be positive, but for one -1", {"input", in},
              {"new shape", shape});
    }
    if (open >= 0) out[open] = in.size() / out.size();
    require(out.size() == in.size(), "reshape", "the number of elements would change", {"input", in},
            {"new shape", shape});
    return out;
  }
  Value operator()(Scope& self, Value x) const;
};
/// Gives each sample `shape`, in which one size may be -1: whatever is left.
constexpr detail::Reshape reshape(const Shape& shape) { return {shape}; }
/// Makes each sample one axis, in channel, height, width order.
constexpr detail::Reshape flatten() { return reshape({-1}); }

struct detail::Permute {
  Shape order;

  constexpr Shape output(Shape in) const {
    Shape out;
    unsigned seen = 0;
    for (const std::int64_t axis : order) {
      if (axis < -in.rank() || axis >= in.rank()) continue;
      seen |= 1U << in.position(static_cast<int>(axis));
      out.push_back(in[static_cast<int>(axis)]);
    }
    require(order.rank() == in.rank() && seen + 1 == 1U << in.rank(), "permute",
            "the order must name each axis once", {"input", in}, {"order", order});
    return out;
  }
  Value operator()(Scope& self, Value x) const;
};
/// Puts the axes of each sample in `order`: `permute({1, 0})` transposes.
constexpr detail::Permute permute(const Shape& order) { return {order}; }

/// Where the values of the padding come from, as in PyTorch.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// For the layer `pad`.
struct PadOptions {
  PadMode mode = PadMode::constant;
  /// What the constant mode fills with.
  double value = 0;
};

struct detail::Pad {
  Shape amounts;
  PadOptions options;

  constexpr Shape output(Shape in) const {
    require(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * in.rank(), "pad",
            "the amounts come in pairs, at most one for each axis", {"input", in}, {"amounts", amounts});
    Shape out = in;
    for (int i = 0; i < amounts.rank(); ++i) {
      const int axis = -1 - i / 2;
      const std::int64_t most = options.mode == PadMode::reflect    ? in[axis] - 1
                                : options.mode == PadMode::circular ? in[axis]
                                                                    : Shape::max_size;
      require(amounts[i] <= most && amounts[i] >= (options.mode == PadMode::constant ? -in[axis] : 0), "pad",
              "an amount is out of range for this input and mode", {"input", in}, {"amounts", amounts});
      out[axis] += amounts[i];
      require(i % 2 == 0 || out[axis] > 0, "pad", "nothing is left of an axis", {"input", in},
              {"amounts", amounts});
    }
    return out;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.functional.pad: `amounts` go before and after each axis, starting from the last, as in
/// `{left, right, top, bottom}`. In the constant mode a negative one crops.
constexpr detail::Pad pad(const Shape& amounts, const PadOptions& options = {}) { return {amounts, options}; }

/// For `upsample` and `upsample_to`.
struct UpsampleOptions {
  Interpolation mode = Interpolation::nearest;
  /// For `linear`: whether the centres of the corner pixels line up, rather than their outer edges.
  bool align_corners = false;
};

struct detail::Upsample {
  PerAxis sizes;
  bool multiplies;
  UpsampleOptions options;
  /// Multiplies every size once more, and need not be whole.
  double factor = 1;

  constexpr Shape output(Shape in) const {
    Shape out = resized("upsample", in, sizes, multiplies);
    for (int axis = 1; axis < out.rank(); ++axis) {
      const double size = static_cast<double>(out[axis]) * factor;
      require(size >= 1 && size <= Shape::max_size, "upsample",
              "the factor must be positive, and give sizes from 1 to 2^48", {"input", in}, {"output", out});
      out[axis] = static_cast<std::int64_t>(size);
    }
    require(!options.align_corners || options.mode == Interpolation::linear, "upsample",
            "align_corners needs the linear mode", {"input", in}, {"output", out});
    return out;
  }
  Value operator()(Scope& self, Value x) const;
};
/// torch.nn.Upsample by `factor`, over one to three spatial axes. Sizes are rounded down.
constexpr detail::Upsample upsample(double factor, const UpsampleOptions& options = {}) {
  return {1, true, options, factor};
}
/// The same by a whole factor for each axis.
constexpr detail::Upsample upsample(PerAxis factors, const UpsampleOptions& options = {}) {
  return {factors, true, options};
}
/// The same to any `size`, a smaller one too.
constexpr detail::Upsample upsample_to(PerAxis size, const UpsampleOptions& options = {}) {
  return {size, false, options};
}

}  // namespace lamina
