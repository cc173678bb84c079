// Ops whose indices are values.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/graph/sorting_ops.hpp"

namespace lamina {
namespace detail {
namespace {

/// The adjoint of `take`: each of `size` entries along `axis` folds the `values` whose index names it. With
/// `maximum` they must be positive.
Value spread(Fn combine, Value values, int axis, Value indices, std::int64_t size) {
  constexpr std::int64_t few = 16;
  Shape shape = values.shape();
  const std::int64_t length = std::exchange(shape[axis], size);
  if (length <= few && shape.rank() < Shape::max_rank) {
    // Every entry tries every index, which fuses.
    const Value entry = positions(shape.inserted(axis, 1), axis + 1, DType::i64);
    const Value terms = where(unsqueeze(indices, axis + 1) == entry, unsqueeze(values, axis + 1), 0);
    return combine == Fn::add ? sum(terms, axis) : amax(terms, axis);
  }

  // Axes with indices of their own go first, and those that share them last.
  std::vector<int> order = first_numbers(shape.rank());
  std::ranges::stable_sort(order, {}, [&](int at) {
    return at == axis ? 1 : indices.shape()[at] > 1 ? 0 : 2;
  });
  std::vector<int> inverse(order.size());
  Shape ordered;
  for (const int at : order) inverse[at] = ordered.rank(), ordered.push_back(shape[at]);
  const Value keys = reshape(permute(indices, order), {-1, length});
  const Value lines = reshape(permute(values, order), {keys.shape()[0], length, -1});
  return permute(reshape(fold_by_key(combine, lines, keys, size), ordered), inverse);
}

/// Valid even when the step is going to fail.
Value checked(Value indices, std::int64_t size) {
  if (indices.dtype() == DType::boolean) fail("each index must be an integer; for a mask, use `where`");
  check_indices(indices, size, "index");
  return minimum(maximum(cast(indices, DType::i64), 0), size - 1);
}

/// `x` cut to the sizes of `indices` on all axes but `spared`.
Value covered(const char* op, Value x, Value indices, int spared) {
  const Shape from = x.shape();
  const Shape to = indices.shape();
  require(from.rank() == to.rank(), op, "a tensor and the indices differ in rank", from, to);
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis == spared || from[axis] == to[axis]) continue;
    require(to[axis] < from[axis], op, "a tensor is smaller than the indices", from, to);
    x = slice(x, axis, 0, to[axis]);
  }
  return x;
}

Value padded_to(Value x, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (x.shape()[axis] < shape[axis]) x = pad(x, axis, 0, shape[axis] - x.shape()[axis]);
  }
  return x;
}

/// What goes into `x`: one element for each of `indices`.
Value scattered(const char* op, Value x, int axis, Value indices, Value source) {
  covered(op, x, indices, axis);
  return cast(
      source.shape().rank() == 0 ? broadcast_to(source, indices.shape()) : covered(op, source, indices, -1),
      x.dtype());
}

}  // namespace

Value take(Value x, int axis, Value indices) {
  Shape shape = x.shape();
  if (indices.shape().rank() == 1) {
    Shape along;
    while (along.rank() < shape.rank()) along.push_back(along.rank() == axis ? -1 : 1);
    indices = reshape(indices, along);
  }
  const std::int64_t size = std::exchange(shape[axis], indices.shape()[axis]);
  const auto backward = [=](Value g, Value, int) { return spread(Fn::add, g, axis, indices, size); };
  return Trace::current().add({Op::gather, x.dtype(), shape, {}, Position{axis}, backward}, {x, indices});
}

void check_indices(Value indices, std::int64_t limit, const std::string& what) {
  if (is_real(indices.dtype()))
    fail("each {} must be an integer, not {} (a model takes integers through input<int>)", what,
         indices.dtype());
  constexpr std::int64_t half = std::int64_t{1} << 31;
  const Value index = reshape(cast(indices, DType::i64), {-1});
  const Value report = minimum(maximum(index, -half), half - 1) + ((fault_code(what, limit) << 32) + half);
  Trace::current().guard(amax(where(index < 0 || index >= limit, report, 0), 0));
}

}  // namespace detail

using detail::checked;
using detail::fail;
using detail::Fn;

Value index_select(Value x, int axis, Value indices) {
  if (indices.shape().rank() != 1)
    fail("index_select: the indices need one axis, but have shape {}", indices.shape());
  return detail::take(x, x.shape().position(axis), checked(indices, x.shape()[axis]));
}

Value gather(Value x, int axis, Value indices) {
  axis = x.shape().position(axis);
  return detail::take(detail::covered("gather", x, indices, axis), axis, checked(indices, x.shape()[axis]));
}

Value scatter(Value x, int axis, Value indices, Value source) {
  axis = x.shape().position(axis);
  source = detail::scattered("scatter", x, axis, indices, source);
  const std::int64_t size = x.shape()[axis];
  const Value turn = broadcast_to(detail::positions(source.shape(), axis, DType::i64) + 1, source.shape());
  const Value last = detail::spread(Fn::maximum, turn, axis, checked(indices, size), size);
  const Value written = detail::take(source, axis, maximum(last - 1, 0));
  return where(detail::padded_to(last, x.shape()) > 0, detail::padded_to(written, x.shape()), x);
}

Value scatter_add(Value x, int axis, Value indices, Value source) {
  axis = x.shape().position(axis);
  source = detail::scattered("scatter_add", x, axis, indices, source);
  const std::int64_t size = x.shape()[axis];
  const Value sums = detail::spread(Fn::add, source, axis, checked(indices, size), size);
  return cast(x + detail::padded_to(sums, x.shape()), x.dtype());
}

Value one_hot(Value indices, std::int64_t classes) {
  if (classes < 1) fail("one_hot: needs at least one class, not {}", classes);
  detail::check_indices(indices, classes, "index");
  return cast(unsqueeze(indices, -1) == arange(classes), DType::i64);
}

TopK topk(Value x, std::int64_t count, int axis, bool largest) {
  if (count < 1 || count > x.shape()[axis]) fail("topk: axis {} of {} has no top {}", axis, x.shape(), count);
  const Value lines = transpose(x, axis, -1);
  const Value order = detail::sorted_order(reshape(lines, {-1, lines.shape()[-1]}), largest);
  const Value indices =
      cast(transpose(slice(reshape(order, lines.shape()), -1, 0, count), axis, -1), DType::i64);
  return {detail::take(x, x.shape().position(axis), indices), indices};
}

}  // namespace lamina
