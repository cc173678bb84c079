// Ops that move elements without changing them.

#include <fmt/ranges.h>

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

Value view(Op op, Value x, const Shape& shape, Attribute attribute, Backward backward) {
  return Trace::current().add({op, x.dtype(), shape, {}, std::move(attribute), std::move(backward)}, {x});
}

Value fold(Value x, Window window, std::int64_t size) {
  window.fill = 0;
  Shape shape = x.shape().erased(-1);
  const std::int64_t count = std::exchange(shape[window.axis], size);
  return view(Op::fold, x, shape, window, [=](Value g, Value, int) { return unfold(g, window, count); });
}

Value single_tap(Value x, const Window& window, std::int64_t count) {
  const Value windows = unfold(x, window, count);
  return reshape(windows, windows.shape().erased(-1));
}

}  // namespace

Value unfold(Value x, const Window& window, std::int64_t count) {
  Shape shape = x.shape();
  const std::int64_t size = std::exchange(shape[window.axis], count);
  shape.push_back(window.kernel);
  return view(Op::unfold, x, shape, window, [=](Value g, Value, int) { return fold(g, window, size); });
}

}  // namespace detail

using detail::fail;
using detail::Op;
using detail::Trace;

Value full(const Shape& shape, double value, DType dtype) {
  return broadcast_to(Trace::current().add({Op::constant, dtype, {}, {}, detail::Number::of(value, dtype)}),
                      shape);
}

Value arange(std::int64_t count, DType dtype) {
  return cast(Trace::current().add({Op::iota, count >> 31 == 0 ? DType::i32 : DType::i64, {count}}), dtype);
}

Value reshape(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (std::ranges::count(shape, -1) > 1 ||
      std::ranges::any_of(shape, [](std::int64_t size) { return size < -1; })) {
    fail("reshape: input {} can't take the shape {}: only one size may be negative, and it must be -1", from,
         shape);
  }
  Shape to = shape;
  if (const auto* open = std::ranges::find(shape, -1); open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    to[axis] = from.size() / std::max<std::int64_t>(1, shape.erased(axis).size());
  }
  if (to.size() != from.size()) fail("reshape: input {} doesn't fit the new shape {}", from, shape);
  if (to == from) return x;
  return detail::view(Op::reshape, x, to, {}, [=](Value g, Value, int) { return reshape(g, from); });
}

Value permute(Value x, const Axes& order) {
  const Shape from = x.shape();
  Shape to;
  std::vector<int> positions;
  std::vector<int> inverse(from.rank(), -1);
  for (const int axis : order.list) {
    inverse[from.position(axis)] = to.rank();
    positions.push_back(from.position(axis));
    to.push_back(from[axis]);
  }
  if (to.rank() != from.rank() || std::ranges::count(inverse, -1) > 0) {
    fail("permute: the order {} doesn't name each axis of input {} once", order.list, from);
  }
  return detail::view(Op::permute, x, to, positions,
                      [=](Value g, Value, int) { return permute(g, inverse); });
}

Value transpose(Value x, int axis_a, int axis_b) {
  std::vector<int> order = detail::first_numbers(x.shape().rank());
  std::swap(order[x.shape().position(axis_a)], order[x.shape().position(axis_b)]);
  return permute(x, order);
}

Value broadcast_to(Value x, const Shape& shape) {
  Shape from = x.shape();
  if (from == shape) return x;
  if (detail::broadcast_shapes("broadcast_to", from, shape) != shape) {
    fail("broadcast_to: input {} can't take the shape {}", from, shape);
  }
  while (from.rank() < shape.rank()) from = from.inserted(0, 1);
  std::vector<int> expanded;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (from[axis] != shape[axis]) expanded.push_back(axis);
  }
  if (expanded.empty()) return reshape(x, shape);
  return detail::view(Op::broadcast, reshape(x, from), shape, {},
                      [=](Value g, Value, int) { return sum(g, expanded, true); });
}

Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  const std::int64_t size = x.shape()[axis];
  const auto resolve = [=](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size);
  };
  if (step < 1 || resolve(begin) >= resolve(end)) {
    fail("slice: {} to {} in steps of {} selects nothing of axis {} of input {}", begin, end, step, axis,
         x.shape());
  }
  step = std::min(step, size);
  return detail::single_tap(x, {.axis = x.shape().position(axis), .stride = step, .before = -resolve(begin)},
                            detail::divide_up(resolve(end) - resolve(begin), step));
}

Value pad(Value x, int axis, std::int64_t before, std::int64_t after, double value) {
  const auto absurd = [](std::int64_t amount) {
    return amount > Shape::max_size || amount < -Shape::max_size;
  };
  if (absurd(before) || absurd(after)) fail("pad: {} and {} are too large", before, after);
  const std::int64_t count = x.shape()[axis] + before + after;
  if (count < 1) fail("pad: {} and {} leave nothing of axis {} of input {}", before, after, axis, x.shape());
  return detail::single_tap(x, {.axis = x.shape().position(axis), .before = before, .fill = value}, count);
}

Value roll(Value x, std::int64_t shift, int axis) {
  const std::int64_t size = x.shape()[axis];
  const std::int64_t cut = size - fn::remainder(shift, size);
  return cut == size ? x : cat({slice(x, axis, cut, size), slice(x, axis, 0, cut)}, axis);
}

Value cat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) fail("cat: needs at least one part");
  Shape shape = parts[0].shape();
  axis = shape.position(axis);
  DType dtype = DType::boolean;
  std::vector<std::int64_t> starts{0};
  for (const Value part : parts) {
    if (part.shape().rank() != shape.rank() || part.shape().erased(axis) != shape.erased(axis)) {
      fail("cat: the first part {} and a later part {} differ in more than axis {}", shape, part.shape(),
           axis);
    }
    dtype = detail::promoted(dtype, part.dtype());
    starts.push_back(starts.back() + part.shape()[axis]);
  }
  shape[axis] = starts.back();
  std::vector<Value> converted = parts;
  for (Value& part : converted) part = cast(part, dtype);
  const auto backward = [=](Value g, Value, int which) {
    return slice(g, axis, starts[which], starts[which + 1]);
  };
  return Trace::current().add({Op::concat, dtype, shape, {}, detail::Position{axis}, backward}, converted);
}

Value stack(const std::vector<Value>& parts, int axis) {
  std::vector<Value> entries = parts;
  for (Value& entry : entries) entry = unsqueeze(entry, axis);
  return cat(entries, axis);
}

std::vector<Value> unbind(Value x, int axis) {
  std::vector<Value> entries = split(x, 1, axis);
  for (Value& entry : entries) entry = squeeze(entry, axis);
  return entries;
}

std::vector<Value> split(Value x, std::int64_t size, int axis) {
  if (size < 1) fail("split: the size must be positive, not {}", size);
  std::vector<std::int64_t> sizes(x.shape()[axis] / size, size);
  if (x.shape()[axis] % size > 0) sizes.push_back(x.shape()[axis] % size);
  return split(x, sizes, axis);
}

std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes, int axis) {
  std::vector<Value> pieces;
  std::int64_t done = 0;
  for (const std::int64_t size : sizes) {
    if (size < 1 || size > x.shape()[axis] - done) break;
    pieces.push_back(slice(x, axis, done, done + size));
    done += size;
  }
  if (pieces.size() != sizes.size() || done != x.shape()[axis])
    fail("split: the sizes {} must be positive, and add up to axis {} of input {}", sizes, axis, x.shape());
  return pieces;
}

Value select(Value x, int axis, std::int64_t index) {
  const std::int64_t size = x.shape()[axis];
  if (index < -size || index >= size)
    fail("select: axis {} of input {} has no entry {}", axis, x.shape(), index);
  if (index < 0) index += size;
  return reshape(slice(x, axis, index, index + 1), x.shape().erased(axis));
}

Value unsqueeze(Value x, int axis) { return reshape(x, x.shape().inserted(axis, 1)); }

Value squeeze(Value x, int axis) {
  if (x.shape()[axis] != 1) fail("squeeze: axis {} of input {} doesn't have size 1", axis, x.shape());
  return reshape(x, x.shape().erased(axis));
}

}  // namespace lamina
