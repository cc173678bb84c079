// The contraction, which covers convolutions and single matrix products, and the batched matmul.

#include <algorithm>
#include <limits>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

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

Value batched(Value a, Value b, Precision precision, DType dtype) {
  const auto backward = [=](Value g, Value, int which) {
    const auto flip = [](Value x) { return transpose(x, -1, -2); };
    const Value left = which == 0 ? g : flip(a);
    const Value right = which == 0 ? flip(b) : g;
    // The gradient of a transposed operand is computed transposed, which gives it the operand's layout.
    const Node& wanted = node_of(which == 0 ? a : b);
    const bool transposed =
        wanted.op == Op::permute && wanted.as<std::vector<int>>().back() != wanted.shape.rank() - 1;
    return transposed ? flip(batched(flip(right), flip(left), precision, wanted.dtype))
                      : batched(left, right, precision, wanted.dtype);
  };
  Shape shape = a.shape();
  shape[-1] = b.shape()[-1];
  for (const std::int64_t size : {shape[-2], shape[-1], a.shape()[-1]}) narrow(size);
  return Trace::current().add({Op::matmul, dtype, shape, {}, Matmul{precision}, backward}, {a, b});
}

/// Makes both real, and gives the type of their product.
DType promote(Value& data, Value& filter) {
  data = as_real(data);
  filter = as_real(filter);
  const DType dtype = factor_type(product_precision(promoted(data.dtype(), filter.dtype())));
  // As under PyTorch's autocast, the data's gradient is rounded too. The filter's keeps its digits.
  if (is_half(dtype)) data = cast(data, dtype);
  return dtype;
}

}  // namespace

int narrow(std::int64_t size) {
  if (size > std::numeric_limits<int>::max() / 2)
    fail("an axis of {} is too long for a product, a convolution or a sort", size);
  return static_cast<int>(size);
}

Precision product_precision(DType operands) {
  const Precision model = Trace::current().precision;
  if (operands == DType::f32) return model == Precision::f64 ? Precision::f32 : model;
  return operands == DType::f64 ? Precision::f64 : operands == DType::f16 ? Precision::f16 : Precision::bf16;
}

Value product(const Im2colLayout& layout, Role result, Value data, Value filter, const Shape& shape) {
  const DType dtype = promote(data, filter);
  return contract({layout, result, product_precision(dtype)}, {data, filter, data}, shape, dtype);
}

Value unrounded_linear(Value x, Value weight) {
  const Shape shape{x.shape()[0], weight.shape()[0]};
  const Contraction op{{shape[0], narrow(x.shape()[1]), narrow(shape[1])}, Role::output, Precision::bf16};
  return Trace::current().add({Op::contract, DType::f32, shape, {}, op}, {x, weight});
}

Value matmul_with_float_range(Value a, Value b) {
  return a.dtype() == DType::f16 ? batched(a, b, Precision::f16, DType::f32) : matmul(a, b);
}

Value product_of_turns(const Node& node, const std::array<Value, 2>& operands) {
  Contraction op = node.as<Contraction>();
  const std::int64_t turns = operands.at(op.operand(0) == Role::filter ? 1 : 0).shape()[0];
  op.layout.batch *= turns;
  const auto merged = [&](const Shape& each) { return each.erased(0).inserted(0, op.layout.batch); };
  std::array<Value, 3> roles;
  for (int which = 0; const Value x : operands) {
    const Role role = op.operand(which++);
    roles.at(static_cast<int>(role)) = role == Role::filter ? x : reshape(x, merged(x.shape().erased(0)));
  }
  if (op.result == Role::filter) return contract(op, roles, node.shape, node.dtype);
  return reshape(contract(op, roles, merged(node.shape), node.dtype), node.shape.inserted(0, turns));
}

void throw_misfit(const char* layer, const char* reason, const Labelled& a, const Labelled& b) {
  fail("{}: {}: {} {}{}", layer, reason, a.label, a.shape,
       b.label != nullptr ? fmt::format(" and {} {}", b.label, b.shape) : "");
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
  Value matrix = reshape(x, {rows, -1});
  if (const std::optional<detail::Quantized> integers = detail::find_quantized(weight)) {
    const DType dtype = detail::promote(matrix, weight);
    return reshape(cast(detail::integer_linear(matrix, *integers), dtype), shape);
  }
  return reshape(product(layout, Role::output, matrix, weight, {rows, layout.filters}), shape);
}

Value matmul(Value a, Value b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  if (left.rank() == 0 || right.rank() == 0 || left[-1] != right[right.rank() == 1 ? 0 : -2]) {
    fail("matmul: the left operand {} doesn't fit the right one {}", left, right);
  }
  if (left.rank() == 1 || right.rank() == 1) {
    const Value matrices = matmul(reshape(a, left.rank() == 1 ? left.inserted(0, 1) : left),
                                  reshape(b, right.rank() == 1 ? right.inserted(1, 1) : right));
    Shape shape = left.rank() == 1 ? matrices.shape().erased(-2) : matrices.shape();
    if (right.rank() == 1) shape = shape.erased(-1);
    return reshape(matrices, shape);
  }

  const Shape batch = detail::broadcast_shapes("matmul", left, right, 2).erased(-1).erased(-1);
  const auto with = [&](std::int64_t rows, std::int64_t columns) {
    return batch.inserted(batch.rank(), rows).inserted(batch.rank() + 1, columns);
  };
  if (right.size() == right[-2] * right[-1]) {
    // A lone right matrix serves all rows at once.
    const detail::Im2colLayout layout{left.erased(-1).size(), narrow(right[-1]), narrow(left[-1])};
    const Value result = product(layout, Role::input, reshape(a, {layout.batch, -1}),
                                 reshape(b, {-1, right[-1]}), {layout.batch, layout.channels});
    return reshape(result, with(left[-2], right[-1]));
  }
  const DType dtype = detail::promote(a, b);
  return detail::batched(broadcast_to(a, with(left[-2], left[-1])),
                         broadcast_to(b, with(right[-2], right[-1])), detail::product_precision(dtype),
                         dtype);
}

}  // namespace lamina
