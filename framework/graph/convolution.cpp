// Convolution, the matrix products that are its special cases, and pooling.

#include <algorithm>
#include <limits>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

int narrow(std::int64_t size) {
  if (size > std::numeric_limits<int>::max() / 2)
    fail("an axis of {} is too long for a product or convolution", size);
  return static_cast<int>(size);
}

/// The three roles are symmetric, so each gradient is the same op with the upstream in place of the result.
Value contract(const Contraction& op, const std::array<Value, 3>& roles, const Shape& shape, DType dtype) {
  const auto backward = [=](Value g, Value, int which) {
    std::array<Value, 3> known = roles;
    known.at(static_cast<int>(op.result)) = g;
    const Value wanted = roles.at(static_cast<int>(op.operand(which)));
    return contract({op.layout, op.operand(which), op.precision}, known, wanted.shape(), wanted.dtype());
  };
  return Trace::current().add(
      {Op::contract, dtype, shape, {}, op, backward},
      {roles.at(static_cast<int>(op.operand(0))), roles.at(static_cast<int>(op.operand(1)))});
}

/// The `result` role from `data` and `filter`, in the precision that the model and their types ask for.
Value product(const Im2colLayout& layout, Role result, Value data, Value filter, const Shape& shape) {
  data = as_real(data);
  filter = as_real(filter);
  DType dtype = std::max(data.dtype(), filter.dtype());
  Precision precision = Trace::current().precision;
  if (dtype == DType::f32 && precision == Precision::bf16) dtype = DType::bf16;
  if (dtype == DType::bf16) precision = Precision::bf16;
  if (dtype == DType::f64) precision = Precision::f64;
  if (dtype == DType::f32 && precision == Precision::f64) precision = Precision::f32;
  return contract({layout, result, precision}, {data, filter, data}, shape, dtype);
}

}  // namespace

void throw_misfit(const char* layer, const char* reason, const Shape& a, const Shape& b) {
  fail("{}: {}: {} and {}", layer, reason, a, b);
}

}  // namespace detail

using detail::fail;
using detail::narrow;
using detail::product;
using detail::Role;

Value linear(Value x, Value weight) {
  Shape shape = x.shape();
  if (shape.rank() == 0 || weight.shape().rank() != 2 || shape[-1] != weight.shape()[1]) {
    fail("linear: input {} doesn't fit weight {}", shape, weight.shape());
  }
  const std::int64_t rows = shape.erased(-1).size();
  const detail::Im2colLayout layout{
      .batch = rows, .channels = narrow(shape[-1]), .filters = narrow(weight.shape()[0])};
  shape[-1] = layout.filters;
  return reshape(product(layout, Role::output, reshape(x, {rows, -1}), weight, {rows, layout.filters}),
                 shape);
}

Value matmul(Value a, Value b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  if (left.rank() == 0 || right.rank() == 0 || left[-1] != right[right.rank() == 1 ? 0 : -2]) {
    fail("matmul: {} doesn't fit {}", left, right);
  }
  if (left.rank() == 1 || right.rank() == 1) {
    const Value matrices = matmul(reshape(a, left.rank() == 1 ? left.inserted(0, 1) : left),
                                  reshape(b, right.rank() == 1 ? right.inserted(1, 1) : right));
    Shape shape = left.rank() == 1 ? matrices.shape().erased(-2) : matrices.shape();
    if (right.rank() == 1) shape = shape.erased(-1);
    return reshape(matrices, shape);
  }

  // Each pair of matrices is one group of a convolution; a lone right matrix serves all rows at once.
  const Shape batch = detail::broadcast_shapes("matmul", left, right, 2).erased(-1).erased(-1);
  const auto with = [&](std::int64_t rows, std::int64_t columns) {
    return batch.inserted(batch.rank(), rows).inserted(batch.rank() + 1, columns);
  };
  const std::int64_t groups = right.rank() == 2 ? 1 : batch.size();
  const std::int64_t rows = batch.size() / groups * left[-2];
  const Value data =
      transpose(reshape(broadcast_to(a, with(left[-2], left[-1])), {groups, rows, left[-1]}), 0, 1);
  const Value filter = right.rank() == 2 ? b : broadcast_to(b, with(right[-2], right[-1]));
  const detail::Im2colLayout layout{rows, narrow(groups * right[-1]), narrow(groups * left[-1]),
                                    narrow(groups)};
  const Value result = product(layout, Role::input, reshape(data, {rows, -1}),
                               reshape(filter, {-1, right[-1]}), {rows, layout.channels});
  return reshape(transpose(reshape(result, {rows, groups, -1}), 0, 1), with(left[-2], right[-1]));
}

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
