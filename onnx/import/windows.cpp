// Convolution, pooling and resizing.

#include <algorithm>
#include <cmath>

#include <lamina/graph/convolution.hpp>

#include "framework/core/bytes.hpp"
#include "layers/affine.hpp"
#include "layers/channels.hpp"
#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

PerAxis per_axis(std::vector<int> sizes) {
  return sizes.size() == 1   ? sizes[0]
         : sizes.size() == 2 ? PerAxis(sizes[0], sizes[1])
                             : PerAxis(sizes[0], sizes[1], sizes[2]);
}

/// The attributes that all sliding windows have.
struct Sliding {
  Sliding(Call& call, const Shape& in, const std::optional<Shape>& weight)
      : count(in.rank() - 2),
        automatic(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    if (count < 1 || count > 3) fail("input {} must have one to three spatial axes", in);
    kernel = call.list("kernel_shape", count);
    stride = call.list("strides", count, 1);
    dilation = call.list("dilations", count, 1);
    const std::vector<int> pads = call.list("pads", 2 * count);
    for (int axis = 0; axis < count; ++axis) {
      if (weight && kernel[axis] == 0) kernel[axis] = small((*weight)[axis + 2]);
      if (std::min({kernel[axis], stride[axis], dilation[axis]}) < 1 ||
          std::min(pads[axis], pads[count + axis]) < 0)
        fail("the kernel, strides and dilations must be positive, and no pad negative");
      if (weight && kernel[axis] != (*weight)[axis + 2])
        fail("kernel_shape doesn't fit the weight {}", *weight);
      before.push_back(pads[axis]), after.push_back(pads[count + axis]);
      const std::int64_t size = in[axis + 2];
      if (is_same())
        share(axis,
              std::max<std::int64_t>(0, round_up(size, stride[axis]) - stride[axis] + span(axis) - size));
    }
  }

  bool is_same() const { return automatic.starts_with("SAME"); }
  std::int64_t span(int axis) const { return std::int64_t{kernel[axis] - 1} * dilation[axis] + 1; }
  /// Divides padding between the two ends.
  void share(int axis, std::int64_t total) {
    before[axis] = small(automatic == "SAME_UPPER" ? total >> 1 : total - (total >> 1));
    after[axis] = small(total - before[axis]);
  }
  /// Takes away what both ends have, which our ops add themselves.
  PerAxis take_common() {
    std::vector<int> common(count);
    for (int axis = 0; axis < count; ++axis) {
      common[axis] = std::max(0, std::min(before[axis], after[axis]));
      before[axis] -= common[axis], after[axis] -= common[axis];
    }
    return per_axis(common);
  }
  /// With a `sign` of -1 it crops.
  Value padded(Value x, double fill, std::int64_t sign = 1) const {
    for (int axis = 0; axis < count; ++axis) {
      if (before[axis] != 0 || after[axis] != 0)
        x = pad(x, axis + 2, sign * before[axis], sign * after[axis], fill);
    }
    return x;
  }

  int count;
  std::string automatic;
  std::vector<int> kernel, stride, dilation, before, after;
};

Value with_channel_bias(Call& call, Value y) {
  return call.has(2) ? plus_bias(y, per_channel(reshape(call[2], {y.shape()[1]}), y)) : y;
}

Outputs convolve(Call& call) {
  Sliding window(call, call[0].shape(), call[1].shape());
  const ConvOptions options{per_axis(window.stride), window.take_common(), per_axis(window.dilation),
                            call.integer("group", 1)};
  return with_channel_bias(call, convolution(window.padded(call[0], 0), call[1], options));
}

Outputs convolve_transposed(Call& call) {
  const Shape in = call[0].shape();
  Sliding window(call, in, call[1].shape());
  const std::vector<int> extra = call.list("output_padding", window.count),
                         sizes = call.list("output_shape", window.count);
  for (int axis = 0; axis < window.count; ++axis) {
    const std::int64_t stretched = Shape{in[axis + 2], window.stride[axis]}.size();
    const std::int64_t whole = stretched - window.stride[axis] + window.span(axis) + extra[axis];
    if (sizes[axis] != 0 || window.is_same())
      window.share(axis, whole - (sizes[axis] != 0 ? sizes[axis] : stretched));
  }
  const ConvTransposeOptions options{per_axis(window.stride), window.take_common(), per_axis(extra),
                                     per_axis(window.dilation), call.integer("group", 1)};
  return with_channel_bias(call, window.padded(conv_transpose(call[0], call[1], options), 0, -1));
}

template <bool averages>
Outputs pool(Call& call) {
  const Value x = call[0];
  Sliding window(call, x.shape(), std::nullopt);
  const PerAxis kernel = per_axis(window.kernel);
  PoolOptions options{per_axis(window.stride), 0, per_axis(window.dilation), call.flag("ceil_mode"),
                      averages && call.flag("count_include_pad")};
  if (!averages) call.flag("storage_order");  // it concerns the indices
  // An automatic padding decides the size.
  options.ceil_mode &= window.automatic == "NOTSET";
  const auto is_within_half = [](int amount, int size) { return amount <= size / 2; };
  if (window.before == window.after && std::ranges::equal(window.before, window.kernel, is_within_half))
    options.padding = window.take_common();
  const Value wide = window.padded(as_real(x), averages ? 0 : -HUGE_VAL);
  Value y = (averages ? avg_pool : max_pool)(wide, kernel, options);
  if (wide.shape() == x.shape()) return cast(y, x.dtype());
  if (averages && !options.count_include_pad) {
    const Shape image = x.shape().erased(0).erased(0).inserted(0, 1).inserted(0, 1);
    y = y / avg_pool(window.padded(full(image, 1, widened(wide).dtype()), 0), kernel, options);
  }
  // In ceil mode, no window starts in the padding at the end.
  for (int axis = 0; axis < window.count && options.ceil_mode; ++axis)
    y = slice(y, axis + 2, 0, divide_up(x.shape()[axis + 2] + window.before[axis], window.stride[axis]));
  return cast(y, x.dtype());
}

/// The attributes of a Resize.
struct Resizing {
  explicit Resizing(Call& call)
      : mode(call.choice("mode", {"nearest", "linear", "cubic"})),
        rounding(call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        grid(call.choice("coordinate_transformation_mode",
                         {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"})),
        sharpness(call.real("cubic_coeff_a", -0.75)) {
    call.choice("keep_aspect_ratio_policy", {"stretch"});
    call.real("extrapolation_value", 0), call.optional(1);  // they concern tf_crop_and_resize
    if (call.flag("antialias") || call.flag("exclude_outside"))
      fail("antialias and exclude_outside are not supported");
  }

  /// Gives an axis the whole part of `length` entries.
  Value along_axis(Value x, int axis, double length) const {
    const Shape in = x.shape();
    if (!(length >= 1 && length < 0x1p31))
      fail("axis {} of input {} can't get the size {}", axis, in, length);
    const std::int64_t from = in[axis], to = static_cast<std::int64_t>(length);
    if (length == static_cast<double>(from)) return x;
    const bool is_whole = length == static_cast<double>(to);
    if (mode == "nearest" && rounding == "floor" && grid == "asymmetric" && is_whole && to % from == 0)
      return reshape(broadcast_to(unsqueeze(x, axis + 1), in.inserted(axis + 1, to / from)),
                     in.erased(axis).inserted(axis, to));
    if (grid == "align_corners" && !is_whole)
      fail("runtimes disagree on align_corners with a size of {}", length);
    const Value entry = arange(to, DType::f64);
    Value at = (entry + 0.5) * from / length - 0.5;
    if (grid == "asymmetric" || (grid == "pytorch_half_pixel" && to == 1)) at = entry * from / length;
    if (grid == "align_corners") at = entry * (from - 1) / std::max<std::int64_t>(to - 1, 1);
    const auto taken = [&](Value place) {
      return take(x, axis, clamp(cast(place, DType::i64), 0, from - 1));
    };
    if (mode == "nearest") {
      const double half = rounding.starts_with("round") ? 0.5 : 0;
      return taken(rounding == "floor" || rounding == "round_prefer_ceil" ? floor(at + half)
                                                                          : ceil(at - half));
    }
    Value y = 0;
    for (int reach = mode == "cubic" ? 2 : 1, tap = 1 - reach; tap <= reach; ++tap) {
      const Value place = floor(at) + tap;
      y += along(cast(weight(abs(at - place)), as_real(x).dtype()), axis, x) * taken(place);
    }
    return y;
  }

  Value weight(Value distance) const {
    if (mode == "linear") return 1 - distance;
    return where(distance <= 1, ((sharpness + 2) * distance - (sharpness + 3)) * square(distance) + 1,
                 (((distance - 5) * distance + 8) * distance - 4) * sharpness);
  }

  std::string mode, rounding, grid;
  double sharpness;
};

Outputs resize(Call& call) {
  const Resizing resizing(call);
  const Value x = call[0];
  std::vector<int> axes = call.list("axes");
  if (axes.empty()) axes = first_numbers(x.shape().rank());
  const bool has_sizes = call.has(3) && !call.has(2);
  const std::vector<double> given = call.known(has_sizes ? 3 : 2).to_vector<double>();
  if (given.size() != axes.size() || std::ssize(axes) > x.shape().rank())
    fail("it needs a scale or a size for each axis of input {}", x.shape());
  Value y = widened(x);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = x.shape().position(axes[i]);
    // Runtimes multiply in float, where 10 times 0.7 is 7.
    const float scaled = static_cast<float>(given[i]) * static_cast<float>(x.shape()[axis]);
    y = resizing.along_axis(y, axis, has_sizes ? given[i] : scaled);
  }
  return cast(y, x.dtype());
}

}  // namespace

Importers window_importers() {
  return {{"Conv", convolve},
          {"ConvTranspose", convolve_transposed},
          {"MaxPool", pool<false>},
          {"AveragePool", pool<true>},
          {"GlobalMaxPool", [](Call& c) -> Outputs { return amax(c[0], spatial_axes(c[0]), true); }},
          {"GlobalAveragePool", [](Call& c) -> Outputs { return mean(c[0], spatial_axes(c[0]), true); }},
          {"Resize", resize}};
}

}  // namespace lamina::detail::onnx
