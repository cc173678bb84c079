#pragma once

// Sliding windows, shared by convolution and pooling, as ops and as layers.

#include <array>
#include <cstdint>

#include <lamina/graph/require.hpp>

namespace lamina {

/// One number for all spatial axes, or one for each: `3` or `{3, 5}`.
class PerAxis {
 public:
  constexpr PerAxis(int all) : values_{all, all, all}, count_(0) {}
  constexpr PerAxis(int height, int width) : values_{height, width, 0}, count_(2) {}
  constexpr PerAxis(int depth, int height, int width) : values_{depth, height, width}, count_(3) {}

  constexpr int operator[](int axis) const { return values_.at(axis); }
  constexpr bool fits(int axes) const { return count_ == 0 || count_ == axes; }

 private:
  std::array<int, 3> values_;
  int count_;
};

struct ConvOptions {
  PerAxis stride = 1;
  /// Zeros added on both sides.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  int groups = 1;
  bool bias = true;
};

struct PoolOptions {
  /// 0 means the window's size.
  PerAxis stride = 0;
  PerAxis padding = 0;
};

namespace detail {

constexpr Shape window_shape(PerAxis kernel, int axes) {
  Shape shape;
  for (int axis = 0; axis < axes; ++axis) shape.push_back(kernel[axis]);
  return shape;
}

/// One sample's shape after a window has slid over all of its axes but the first.
constexpr Shape slide(const char* layer, Shape in, const Shape& kernel, const ConvOptions& options) {
  const int axes = kernel.rank();
  require(in.rank() == axes + 1, layer, "the input needs a channel axis and one per axis of the kernel", in,
          kernel);
  require(options.stride.fits(axes) && options.padding.fits(axes) && options.dilation.fits(axes), layer,
          "an option has another number of axes than the input and the kernel", in, kernel);
  Shape out = in;
  for (int axis = 0; axis < axes; ++axis) {
    require(kernel[axis] > 0 && options.stride[axis] > 0 && options.dilation[axis] > 0, layer,
            "kernel, stride and dilation must be positive", in, kernel);
    require(options.padding[axis] >= 0, layer, "padding can't be negative", in, kernel);
    const std::int64_t padded = in[axis + 1] + 2 * std::int64_t{options.padding[axis]};
    const std::int64_t room = padded - (kernel[axis] - 1) * options.dilation[axis] - 1;
    require(room >= 0, layer, "the padded input is smaller than the kernel", in, kernel);
    out[axis + 1] = room / options.stride[axis] + 1;
  }
  return out;
}

constexpr Shape convolved(const char* layer, const Shape& in, std::int64_t filters, const Shape& kernel,
                          const ConvOptions& options) {
  Shape out = slide(layer, in, kernel, options);
  out[0] = filters;
  require(filters > 0, layer, "the number of filters must be positive", in, out);
  require(options.groups > 0 && in[0] % options.groups == 0 && filters % options.groups == 0, layer,
          "groups must divide the channels of the input and of the output", in, out);
  return out;
}

constexpr PerAxis pool_stride(PerAxis kernel, const PoolOptions& options) {
  return options.stride.fits(1) && options.stride[0] == 0 ? kernel : options.stride;
}

constexpr Shape pooled(const char* layer, const Shape& in, int axes, PerAxis kernel,
                       const PoolOptions& options) {
  const Shape window = window_shape(kernel, axes);
  require(kernel.fits(axes), layer, "the kernel has another number of axes than the input", in, window);
  const Shape out =
      slide(layer, in, window, {.stride = pool_stride(kernel, options), .padding = options.padding});
  for (int axis = 0; axis < axes; ++axis) {
    require(options.padding[axis] <= kernel[axis] / 2, layer, "padding is at most half the kernel", in,
            window);
  }
  return out;
}

}  // namespace detail
}  // namespace lamina
