#include <limits>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

unsigned mask_of(const Shape& shape, const Axes& axes) {
  unsigned mask = 0;
  for (const int axis : axes.list) {
    const unsigned bit = 1U << shape.position(axis);
    if ((mask & bit) != 0) fail("axis {} of shape {} is named twice", axis, shape);
    mask |= bit;
  }
  return mask;
}

Axes all_axes(Value x) { return first_numbers(x.shape().rank()); }

Value drop_unless(bool keep, Value reduced, const Axes& axes) {
  if (keep) return reduced;
  Shape shape = reduced.shape();
  const unsigned mask = mask_of(shape, axes);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if ((mask >> axis & 1U) != 0) shape = shape.erased(axis);
  }
  return reshape(reduced, shape);
}

Value extreme(Fn combine, Value x, const Axes& axes, bool keep) {
  const Value found = reduce(combine, x, axes, [=](Value g, Value y, int) {
    const Value ties = cast(x == y, widened(g).dtype());
    return ties * (g / sum(ties, axes, true));
  });
  return drop_unless(keep, found, axes);
}

/// `x` in the type that its sums and products are taken in.
Value as_terms(Value x) { return is_real(x.dtype()) ? widened(x) : cast(x, DType::i64); }

/// The way back, for a `total` of the terms of `x`.
Value as_total(Value total, Value x) {
  return is_real(x.dtype()) ? cast(total, with_float_range(x.dtype())) : total;
}

/// Of [outer, length, inner]: within blocks, and then of the blocks' totals, which keeps the work linear.
Value running_sums(Value x) {
  const Shape shape = x.shape();
  const std::int64_t block = std::min<std::int64_t>(shape[1], 16);
  const std::int64_t count = divide_up(shape[1], block);
  std::vector<Value> sums =
      unbind(reshape(pad(x, 1, 0, count * block - shape[1]), {shape[0], count, block, shape[2]}), 2);
  for (std::int64_t at = 1; at < block; ++at) sums[at] += sums[at - 1];
  Value all = stack(sums, 2);
  if (count > 1) all += unsqueeze(pad(running_sums(sums.back()), 1, 1, -1), 2);
  return slice(reshape(all, {shape[0], -1, shape[2]}), 1, 0, shape[1]);
}

}  // namespace

Value reduce(Fn combine, Value x, const Axes& axes, Backward backward) {
  Shape shape = x.shape();
  const Reduction reduction{combine, mask_of(shape, axes)};
  for (const int axis : axes.list) shape[axis] = 1;
  return Trace::current().add({Op::reduce, x.dtype(), shape, {}, reduction, std::move(backward)}, {x});
}

Value sum_by_rank(Value x, const Axes& axes) {
  Shape shape = x.shape();
  for (const int axis : axes.list) shape[axis] = axis == 0 ? Trace::current().step.ranks->count : 1;
  const auto backward = [=](Value g, Value, int) { return broadcast_by_rank(g, axes, x.shape()); };
  return Trace::current().add(
      {Op::reduce, x.dtype(), shape, {}, Reduction{Fn::add, mask_of(shape, axes)}, backward}, {x});
}

Value broadcast_by_rank(Value rows, const Axes& axes, const Shape& shape) {
  const auto backward = [=](Value g, Value, int) { return sum_by_rank(g, axes); };
  return Trace::current().add({Op::broadcast, rows.dtype(), shape, {}, {}, backward}, {rows});
}

Value positions(const Shape& shape, const Axes& axes, DType dtype) {
  const unsigned mask = mask_of(shape, axes);
  Shape counted = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((mask >> axis & 1U) == 0) counted[axis] = 1;
  }
  return reshape(arange(counted.size(), dtype), counted);
}

Value attains(Value x, Value largest) { return elementwise(Fn::attains, DType::boolean, {x, largest}); }

Value first_true(Value mask, const Axes& axes, DType dtype) {
  const Value position = positions(mask.shape(), axes, dtype);
  return reduce(Fn::minimum, where(mask, position, position.shape().size() - 1), axes);
}

}  // namespace detail

using detail::Fn;

Value sum(Value x, const Axes& axes, bool keep) {
  const Value total = detail::reduce(Fn::add, detail::as_terms(x), axes,
                                     [=](Value g, Value, int) { return broadcast_to(g, x.shape()); });
  return detail::drop_unless(keep, detail::as_total(total, x), axes);
}
Value sum(Value x) { return sum(x, detail::all_axes(x)); }

// By halves, so that the gradient needs no division and is right at zeros.
Value prod(Value x, const Axes& axes, bool keep) {
  Value product = detail::as_terms(x);
  detail::mask_of(x.shape(), axes);
  for (const int axis : axes.list) {
    for (std::int64_t size = x.shape()[axis]; size > 1; size -= size / 2) {
      const std::vector<Value> halves = split(product, size - size / 2, axis);
      product = halves[0] * (size % 2 == 0 ? halves[1] : pad(halves[1], axis, 0, 1, 1));
    }
  }
  return detail::drop_unless(keep, detail::as_total(product, x), axes);
}
Value prod(Value x) { return prod(x, detail::all_axes(x)); }

Value cumsum(Value x, int axis) {
  const Shape shape = x.shape();
  std::int64_t outer = 1;
  for (int before = 0; before < shape.position(axis); ++before) outer *= shape[before];
  const Value sums =
      reshape(detail::running_sums(reshape(detail::as_terms(x), {outer, shape[axis], -1})), shape);
  return detail::as_total(sums, x);
}

Value mean(Value x, const Axes& axes, bool keep) {
  const Value real = detail::as_real(x);
  const Value total = sum(detail::widened(real), axes, keep);
  return cast(total / (x.shape().size() / total.shape().size()), real.dtype());
}
Value mean(Value x) { return mean(x, detail::all_axes(x)); }

Value amax(Value x, const Axes& axes, bool keep) { return detail::extreme(Fn::maximum, x, axes, keep); }
Value amin(Value x, const Axes& axes, bool keep) { return detail::extreme(Fn::minimum, x, axes, keep); }
Value amax(Value x) { return amax(x, detail::all_axes(x)); }
Value amin(Value x) { return amin(x, detail::all_axes(x)); }

Value argmax(Value x, int axis, bool keep) {
  return detail::drop_unless(
      keep, detail::first_true(detail::attains(x, amax(x, axis, true)), axis, DType::i64), axis);
}

Value argmin(Value x, int axis, bool keep) {
  return detail::drop_unless(
      keep, detail::first_true(detail::attains(x, amin(x, axis, true)), axis, DType::i64), axis);
}

Value var(Value x, const Axes& axes, bool keep) {
  const Value real = detail::as_real(x);
  const Value wide = detail::widened(real);
  const Value total = sum(square(wide - mean(wide, axes, true)), axes, keep);
  return detail::as_total(total / (x.shape().size() / total.shape().size() - 1), real);
}
Value var(Value x) { return var(x, detail::all_axes(x)); }

Value norm(Value x, const Axes& axes, bool keep) {
  const Value wide = detail::widened(detail::as_real(x));
  const Value largest = detach(amax(abs(wide), axes, true));
  const Value unit = where(largest == 0 || largest == std::numeric_limits<double>::infinity(), 1, largest);
  const Value squares = sum(square(wide / unit), axes, true);
  return detail::drop_unless(keep, where(largest == 0, 0, unit * sqrt(where(largest == 0, 1, squares))),
                             axes);
}
Value norm(Value x) { return norm(x, detail::all_axes(x)); }

Value logsumexp(Value x, const Axes& axes, bool keep) {
  const Value wide = detail::widened(detail::as_real(x));
  const Value largest = detach(amax(wide, axes, true));
  const Value shift = where(abs(largest) == std::numeric_limits<double>::infinity(), 0, largest);
  return detail::drop_unless(keep, log(sum(exp(wide - shift), axes, true)) + shift, axes);
}

Value log_softmax(Value x, int axis) {
  const Value wide = detail::widened(detail::as_real(x));
  const Value shifted = wide - detach(amax(wide, axis, true));
  return detail::composite(detail::SoftmaxOverAxis{x.shape().position(axis), true}, {wide},
                           {shifted - log(sum(exp(shifted), axis, true))});
}

Value softmax(Value x, int axis) {
  const Value wide = detail::widened(detail::as_real(x));
  const Value weights = exp(wide - detach(amax(wide, axis, true)));
  return detail::composite(detail::SoftmaxOverAxis{x.shape().position(axis), false}, {wide},
                           {weights / sum(weights, axis, true)});
}

}  // namespace lamina
