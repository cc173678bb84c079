#pragma once

// Sliding windows, shared by convolution and pooling, as ops and as layers.

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

#include <lamina/core/shape.hpp>
#include <lamina/graph/require.hpp>

namespace lamina {

/// One whole number for all spatial axes, or one for each: `3` or `{3, 5}`.
class PerAxis {
 public:
  constexpr PerAxis(int all) : values_{all, all, all}, count_(0) {}
  constexpr PerAxis(int height, int width) : values_{height, width, 0}, count_(2) {}
  constexpr PerAxis(int depth, int height, int width) : values_{depth, height, width}, count_(3) {}
  /// The same from wider integers, such as a shape's sizes.
  template <std::integral... Sizes>
    requires(sizeof...(Sizes) >= 1 && sizeof...(Sizes) <= 3)
  constexpr PerAxis(Sizes... sizes) : PerAxis(narrowed(sizes)...) {}
  template <std::floating_point T>
  PerAxis(T fraction) = delete;

  constexpr int operator[](int axis) const { return values_.at(axis); }
  /// Whether it is one number, or has just so many.
  constexpr bool fits(int axes) const { return count_ == 0 || count_ == axes; }

 private:
  static constexpr int narrowed(std::integral auto size) {
    if (!std::in_range<int>(+size))
      throw Error(std::to_string(size) + " is too large for an axis of a window");
    return static_cast<int>(size);
  }

  std::array<int, 3> values_;
  int count_;
};

/// Zeros added on both sides: numbers, "valid" for none, or "same" for as many as keep the size. "same"
/// needs a stride of 1, and puts an odd one at the end.
class ConvPadding : public PerAxis {
 public:
  using PerAxis::PerAxis;
  constexpr ConvPadding(PerAxis amounts) : PerAxis(amounts) {}
  constexpr ConvPadding(const char* name) : PerAxis(0), same_(std::string_view(name) == "same") {
    if (!same_ && std::string_view(name) != "valid") throw Error("padding is numbers, same or valid");
  }

  constexpr bool same() const { return same_; }

 private:
  bool same_ = false;
};

/// `linear` is bilinear over two spatial axes and trilinear over three.
enum class Interpolation : std::uint8_t { nearest, linear };

/// As in torch.nn.Conv2d.
struct ConvOptions {
  PerAxis stride = 1;
  ConvPadding padding = 0;
  PerAxis dilation = 1;
  int groups = 1;
  bool bias = true;
};

/// As in torch.nn.ConvTranspose2d.
struct ConvTransposeOptions {
  PerAxis stride = 1;
  /// Taken from both sides of the output.
  PerAxis padding = 0;
  /// Added to the end of the output. It must be smaller than the stride or the dilation.
  PerAxis output_padding = 0;
  PerAxis dilation = 1;
  int groups = 1;
  bool bias = true;
};

/// As in torch.nn.MaxPool2d and AvgPool2d.
struct PoolOptions {
  /// 0 means the window's size.
  PerAxis stride = 0;
  PerAxis padding = 0;
  PerAxis dilation = 1;
  /// Whether a last window may hang over the end.
  bool ceil_mode = false;
  /// Whether an average counts the padding, as zeros.
  bool count_include_pad = true;
};

namespace detail {

/// `sizes` for each of `axes` spatial axes of the sample `in`.
constexpr Shape spatial_sizes(const char* layer, const Shape& in, PerAxis sizes, int axes) {
  Shape shape;
  for (int axis = 0; axis < axes; ++axis) shape.push_back(sizes[axis]);
  require(sizes.fits(axes), layer, "the sizes have another number of axes than the layer", {"input", in},
          {"sizes", shape});
  return shape;
}

constexpr void check_window(const char* layer, const Shape& in, const Shape& kernel,
                            const ConvOptions& options) {
  const int axes = kernel.rank();
  require(in.rank() == axes + 1, layer, "the input needs a channel axis and one per axis of the kernel",
          {"input", in}, {"kernel", kernel});
  require(options.stride.fits(axes) && options.padding.fits(axes) && options.dilation.fits(axes), layer,
          "an option has another number of axes than the input and the kernel", {"input", in},
          {"kernel", kernel});
  for (int axis = 0; axis < axes; ++axis) {
    require(kernel[axis] > 0 && options.stride[axis] > 0 && options.dilation[axis] > 0, layer,
            "kernel, stride and dilation must be positive", {"input", in},
            {"kernel, stride and dilation", {kernel[axis], options.stride[axis], options.dilation[axis]}});
    require(options.padding[axis] >= 0, layer, "padding can't be negative", {"input", in},
            {"kernel", kernel});
    require(!options.padding.same() || options.stride[axis] == 1, layer, "same padding needs a stride of 1",
            {"input", in}, {"kernel", kernel});
  }
}

/// One sample's shape after a window has slid over all of its axes but the first.
constexpr Shape slide(const char* layer, Shape in, const Shape& kernel, const ConvOptions& options,
                      bool ceil_mode = false) {
  check_window(layer, in, kernel, options);
  Shape out = in;
  for (int axis = 0; axis < kernel.rank() && !options.padding.same(); ++axis) {
    const std::int64_t stride = options.stride[axis];
    const std::int64_t end = in[axis + 1] + options.padding[axis];
    const std::int64_t room = end + options.padding[axis] - (kernel[axis] - 1) * options.dilation[axis] - 1 +
                              (ceil_mode ? stride - 1 : 0);
    require(room >= 0, layer, "the padded input is smaller than the kernel", {"input", in},
            {"kernel", kernel});
    const bool starts_outside = ceil_mode && room / stride * stride >= end;
    out[axis + 1] = room / stride + (starts_outside ? 0 : 1);
  }
  return out;
}

constexpr Shape with_filters(const char* layer, const Shape& in, Shape out, std::int64_t filters,
                             int groups) {
  out[0] = filters;
  require(filters > 0, layer, "the number of filters must be positive", {"input", in}, {"output", out});
  require(groups > 0 && in[0] % groups == 0 && filters % groups == 0, layer,
          "groups must divide the channels of the input and of the output", {"input", in}, {"output", out});
  return out;
}

constexpr Shape convolved(const char* layer, const Shape& in, std::int64_t filters, const Shape& kernel,
                          const ConvOptions& options) {
  return with_filters(layer, in, slide(layer, in, kernel, options), filters, options.groups);
}

constexpr Shape convolved(const char* layer, const Shape& in, std::int64_t filters, const Shape& kernel,
                          const ConvTransposeOptions& options) {
  check_window(layer, in, kernel, {options.stride, options.padding, options.dilation});
  Shape out = in;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const int extra = options.output_padding[axis];
    require(options.output_padding.fits(kernel.rank()) && extra >= 0 &&
                (extra < options.stride[axis] || extra < options.dilation[axis]),
            layer, "the output padding of each axis must be from 0 to below its stride or dilation",
            {"input", in}, {"kernel", kernel});
    out[axis + 1] = Shape{in[axis + 1] - 1, options.stride[axis]}.size() +
                    (kernel[axis] - 1) * options.dilation[axis] + 1 + extra -
                    2 * std::int64_t{options.padding[axis]};
    require(out[axis + 1] > 0, layer, "the padding leaves no output", {"input", in}, {"kernel", kernel});
  }
  return with_filters(layer, in, out, filters, options.groups);
}

constexpr PerAxis pool_stride(PerAxis kernel, const PoolOptions& options) {
  return options.stride.fits(1) && options.stride[0] == 0 ? kernel : options.stride;
}

constexpr Shape pooled(const char* layer, const Shape& in, int axes, PerAxis kernel,
                       const PoolOptions& options) {
  const Shape window = spatial_sizes(layer, in, kernel, axes);
  const Shape out =
      slide(layer, in, window, {pool_stride(kernel, options), options.padding, options.dilation},
            options.ceil_mode);
  for (int axis = 0; axis < axes; ++axis) {
    require(options.padding[axis] <= kernel[axis] / 2, layer, "padding is at most half the kernel",
            {"input", in}, {"kernel", window});
  }
  return out;
}

/// The sample `in` with its spatial axes set to `sizes`, or multiplied by them.
constexpr Shape resized(const char* layer, const Shape& in, PerAxis sizes, bool multiplies = false) {
  require(in.rank() >= 2 && in.rank() <= 4, layer, "the input needs channels and one to three spatial axes",
          {"input", in});
  const Shape given = spatial_sizes(layer, in, sizes, in.rank() - 1);
  Shape out = in;
  for (int axis = 0; axis < given.rank(); ++axis) {
    require(given[axis] > 0, layer, "the sizes must be positive", {"input", in}, {"sizes", given});
    out[axis + 1] = Shape{given[axis], multiplies ? in[axis + 1] : 1}.size();
  }
  return out;
}

}  // namespace detail
}  // namespace lamina
