#include <lamina/graph/convolution.hpp>

#include <array>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

using detail::fail;
using detail::narrow;
using detail::Role;

/// Of the convolution from `in` to `out`, whose padding is in numbers.
detail::Im2colLayout layout_of(const Shape& in, const Shape& out, const Shape& filter,
                               const ConvOptions& options) {
  detail::Im2colLayout layout{in[0], narrow(in[1]), narrow(out[1]), options.groups};
  const std::array axes{&layout.depth, &layout.height, &layout.width};
  const int count = in.rank() - 2;
  for (int axis = 0; axis < count; ++axis) {
    const int kernel = narrow(filter[axis + 2]);
    narrow(in[axis + 2] + 2 * std::int64_t{options.padding[axis]});
    *axes.at(3 - count + axis) = {
        narrow(in[axis + 2]), narrow(out[axis + 2]), kernel,
        options.stride[axis], options.padding[axis], kernel > 1 ? options.dilation[axis] : 1};
  }
  narrow(filter.erased(0).size());
  return layout;
}

bool ranks_fit(const Shape& in, const Shape& filter) {
  return in.rank() >= 3 && in.rank() <= 5 && filter.rank() == in.rank();
}

}  // namespace

Value convolution(Value x, Value weight, const ConvOptions& options) {
  const Shape in = x.shape();
  const Shape filter = weight.shape();
  if (!ranks_fit(in, filter) || filter[1] * options.groups != in[1]) {
    fail("convolution: input {} doesn't fit weight {} in {} group(s)", in, filter, options.groups);
  }
  const Shape kernel = filter.erased(0).erased(0);
  const Shape out =
      detail::convolved("convolution", in.erased(0), filter[0], kernel, options).inserted(0, in[0]);
  ConvOptions chosen = options;
  if (options.groups > 1 && filter[1] == 1) {
    // With a channel for each filter, the backends take their depthwise path.
    Shape repeated = in;
    repeated[1] = chosen.groups = narrow(filter[0]);
    if (repeated != in)
      x = reshape(broadcast_to(reshape(x, in.inserted(2, 1)), in.inserted(2, filter[0] / in[1])), repeated);
  }
  if (options.padding.same()) {
    std::array<int, 3> half{};
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      const int total = narrow((kernel[axis] - 1) * options.dilation[axis]);
      half.at(axis) = total / 2;
      if (total % 2 == 1) x = pad(x, axis + 2, 0, 1);
    }
    chosen.padding = {half[0], half[1], half[2]};
  }
  return detail::product(layout_of(x.shape(), out, filter, chosen), Role::output, x, weight, out);
}

Value conv_transpose(Value x, Value weight, const ConvTransposeOptions& options) {
  const Shape in = x.shape();
  const Shape filter = weight.shape();
  if (!ranks_fit(in, filter) || filter[0] != in[1])
    fail("conv_transpose: input {} doesn't fit weight {}", in, filter);
  const Shape kernel = filter.erased(0).erased(0);
  const Shape out =
      detail::convolved("conv_transpose", in.erased(0), filter[1] * options.groups, kernel, options)
          .inserted(0, in[0]);
  // Engines expect every window that fits in `out` to exist.
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (const int more = options.output_padding[axis] / options.stride[axis]) x = pad(x, axis + 2, 0, more);
  }
  const ConvOptions forward{options.stride, options.padding, options.dilation, options.groups};
  return detail::product(layout_of(out, x.shape(), filter, forward), Role::input, x, weight, out);
}

}  // namespace lamina
