// Pooling decomposes into a reduction over windows, so it needs no kernel of its own.

#include <limits>
#include <vector>

#include <lamina/graph/convolution.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

struct PoolWindows {
  PoolWindows(const char* op, const Shape& in, PerAxis kernel, const PoolOptions& options)
      : kernel(kernel), options(options) {
    if (in.rank() < 3 || in.rank() > 5)
      detail::fail("{}: needs one to three spatial axes, but got input {}", op, in);
    out = detail::pooled(op, in.erased(0), in.rank() - 2, kernel, options).inserted(0, in[0]);
    for (int axis = 0; axis < in.rank() - 2; ++axis) taps.push_back(in.rank() + axis);
  }

  /// `x` with the output's spatial axes, followed by the `taps`.
  Value windows(Value x, PerAxis padding, double fill) const {
    for (int axis = 0; axis < out.rank() - 2; ++axis) {
      const int stride = detail::pool_stride(kernel, options)[axis];
      x = detail::unfold(x, {axis + 2, kernel[axis], stride, options.dilation[axis], padding[axis], fill},
                         out[axis + 2]);
    }
    return x;
  }

  Value named(bool averages, Value x, Value y) const {
    const auto each = [](PerAxis sizes) { return std::array{sizes[0], sizes[1], sizes[2]}; };
    return detail::composite(
        detail::Pooling{averages, each(kernel), each(detail::pool_stride(kernel, options)),
                        each(options.padding), each(options.dilation), options.ceil_mode,
                        options.count_include_pad},
        {x}, {y});
  }

  PerAxis kernel;
  PoolOptions options;
  Shape out;
  std::vector<int> taps;
};

}  // namespace

Value max_pool(Value x, PerAxis kernel, const PoolOptions& options) {
  const PoolWindows pool("max_pool", x.shape(), kernel, options);
  const Value windows =
      pool.windows(detail::as_real(x), options.padding, -std::numeric_limits<double>::infinity());
  const Value inside = pool.windows(full(x.shape(), 1, DType::boolean), options.padding, 0);
  const auto backward = [=](Value g, Value largest, int) {
    const DType dtype = windows.shape().size() / pool.out.size() <= 256 ? DType::u8 : DType::i32;
    const Value winner = detail::first_true(inside && detail::attains(windows, largest), pool.taps, dtype);
    return where(detail::positions(windows.shape(), pool.taps, dtype) == winner, g, 0);
  };
  return pool.named(false, x,
                    reshape(detail::reduce(detail::Fn::maximum, windows, pool.taps, backward), pool.out));
}

Value avg_pool(Value x, PerAxis kernel, const PoolOptions& options) {
  const PoolWindows pool("avg_pool", x.shape(), kernel, options);
  x = detail::as_real(x);
  const Value windows = pool.windows(detail::widened(x), options.padding, 0);
  if (options.count_include_pad && !options.ceil_mode)
    return pool.named(true, x, cast(mean(windows, pool.taps), x.dtype()));
  // What hangs over the padding in ceil mode never counts.
  Shape counted{1, 1};
  for (int axis = 0; axis < x.shape().rank() - 2; ++axis) {
    counted.push_back(x.shape()[axis + 2] + (options.count_include_pad ? 2LL * options.padding[axis] : 0));
  }
  const Value ones =
      pool.windows(full(counted, 1, windows.dtype()), options.count_include_pad ? 0 : options.padding, 0);
  return pool.named(true, x, cast(sum(windows, pool.taps) / sum(ones, pool.taps), x.dtype()));
}

}  // namespace lamina
