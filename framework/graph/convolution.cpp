#include <lamina/graph/convolution.hpp>

#include <limits>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

using detail::fail;
using detail::narrow;
using detail::product;
using detail::Role;

Value convolution(Value x, Value weight, const ConvOptions& options) {
  const Shape in = x.shape();
  const Shape filter = weight.shape();
  if (in.rank() < 3 || in.rank() > 5 || filter.rank() != in.rank() || filter[1] * options.groups != in[1]) {
    fail("convolution: input {} doesn't fit weight {} in {} group(s)", in, filter, options.groups);
  }
  const Shape kernel = filter.erased(0).erased(0);
  const Shape out =
      detail::convolved("convolution", in.erased(0), filter[0], kernel, options).inserted(0, in[0]);
  detail::Im2colLayout layout{in[0], narrow(in[1]), narrow(filter[0]), options.groups};
  const std::array axes{&layout.depth, &layout.height, &layout.width};
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    narrow(in[axis + 2] + 2 * std::int64_t{options.padding[axis]});
    *axes.at(3 - kernel.rank() + axis) = {
        narrow(in[axis + 2]), narrow(out[axis + 2]), narrow(kernel[axis]),
        options.stride[axis], options.padding[axis], kernel[axis] > 1 ? options.dilation[axis] : 1};
  }
  narrow(filter.erased(0).size());
  return product(layout, Role::output, x, weight, out);
}

Value max_pool(Value x, PerAxis kernel, const PoolOptions& options) {
  const Shape in = x.shape();
  if (in.rank() < 3 || in.rank() > 5) fail("max_pool: needs one to three spatial axes, but got {}", in);
  const Shape out =
      detail::pooled("max_pool", in.erased(0), in.rank() - 2, kernel, options).inserted(0, in[0]);
  Value windows = detail::as_real(x);
  Value inside = full(in, 1, DType::boolean);
  std::vector<int> taps;
  for (int axis = 0; axis < in.rank() - 2; ++axis) {
    detail::Window window{.axis = axis + 2,
                          .kernel = kernel[axis],
                          .stride = detail::pool_stride(kernel, options)[axis],
                          .before = options.padding[axis],
                          .fill = -std::numeric_limits<double>::infinity()};
    windows = detail::unfold(windows, window, out[axis + 2]);
    window.fill = 0;
    inside = detail::unfold(inside, window, out[axis + 2]);
    taps.push_back(in.rank() + axis);
  }
  const auto backward = [=](Value g, Value largest, int) {
    const DType dtype = windows.shape().size() / out.size() <= 256 ? DType::u8 : DType::i32;
    const Value winner = detail::first_true(inside && detail::attains(windows, largest), taps, dtype);
    return where(detail::positions(windows.shape(), taps, dtype) == winner, g, 0);
  };
  return reshape(detail::reduce(detail::Fn::maximum, windows, taps, backward), out);
}

}  // namespace lamina
