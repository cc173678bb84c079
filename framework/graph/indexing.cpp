// Ops whose indices are values.

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

/// Into `base`, or into zeros with `size` entries along the axis.
Value scatter_into(std::optional<Value> base, std::int64_t size, Scatter op, Value keys, Value values) {
  Shape shape = values.shape();
  shape[op.axis] = size;
  const auto backward = [=](Value g, Value, int which) {
    if (which == 2) return op.adds ? g : scatter_into(g, size, op, keys, full(values.shape(), 0, g.dtype()));
    if (op.adds) return take(g, op.axis, keys);
    // Of the values with one key, only the last stays.
    const Value turn = broadcast_to(positions(keys.shape(), op.axis, DType::i64), keys.shape());
    return where(take(scatter_into({}, size, op, keys, turn), op.axis, keys) == turn, take(g, op.axis, keys),
                 0);
  };
  std::vector inputs{keys, values};
  if (base) inputs.push_back(*base);
  return Trace::current().add({Op::scatter, values.dtype(), shape, {}, op, backward}, inputs);
}

/// The adjoint of `take`. Narrow types are summed in a wider one.
Value sum_by_key(Value values, int axis, Value keys, std::int64_t size) {
  const Value terms = size_of(values.dtype()) == 1 ? cast(values, DType::i32) : widened(values);
  return cast(scatter_into({}, size, {axis, true}, keys, terms), values.dtype());
}

/// Indices that were broadcast are still the same for whole rows, which can then move together.
Value unbroadcast(Value indices, int axis) {
  const Node& node = node_of(indices);
  const bool is_cast = node.is(Fn::cast);
  if (node.op != Op::broadcast && !is_cast) return indices;
  const Value source = unbroadcast(Trace::current().value(node.inputs[0]), axis);
  Shape shape = source.shape();
  shape[axis] = node.shape[axis];
  return shape == node.shape ? indices : broadcast_to(cast(source, node.dtype), shape);
}

/// Valid even when the step is going to fail.
Value checked(Value indices, int axis, std::int64_t size) {
  if (indices.dtype() == DType::boolean) fail("each index must be an integer; for a mask, use `where`");
  indices = unbroadcast(indices, axis);
  Trace::current().check_indices(indices, size, "index");
  return minimum(maximum(cast(indices, std::max(indices.dtype(), DType::i32)), 0), size - 1);
}

/// `x` cut to the sizes of `indices` on all axes but `spared`.
Value covered(const char* op, Value x, Value indices, int spared) {
  const Shape from = x.shape();
  const Shape to = indices.shape();
  require(from.rank() == to.rank(), op, "a tensor and the indices differ in rank", {"tensor", from},
          {"indices", to});
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis == spared || from[axis] == to[axis]) continue;
    require(to[axis] < from[axis], op, "a tensor is smaller than the indices", {"tensor", from},
            {"indices", to});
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

Value scatter_checked(const char* name, bool adds, Value x, int axis, Value indices, Value source) {
  axis = x.shape().position(axis);
  const std::int64_t size = x.shape()[axis];
  const Value base = covered(name, x, indices, axis);
  const Value values = cast(
      source.shape().rank() == 0 ? broadcast_to(source, indices.shape()) : covered(name, source, indices, -1),
      x.dtype());
  const Value keys = checked(indices, axis, size);
  const Value changed = adds && size_of(x.dtype()) < 4
                            ? cast(base + sum_by_key(values, axis, keys, size), x.dtype())
                            : scatter_into(base, size, {axis, adds}, keys, values);
  if (base.shape() == x.shape()) return changed;
  return where(padded_to(full(base.shape(), 1, DType::boolean), x.shape()), padded_to(changed, x.shape()), x);
}

/// The node that `x` passes on unchanged.
NodeId unwrapped(const Graph& graph, NodeId x) {
  while (graph[x].is(Fn::cast) && graph[graph[x].inputs[0]].dtype == graph[x].dtype) x = graph[x].inputs[0];
  return x;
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
  const auto backward = [=](Value g, Value, int) { return sum_by_key(g, axis, indices, size); };
  return Trace::current().add({Op::gather, x.dtype(), shape, {}, Position{axis}, backward}, {x, indices});
}

Value put(Value x, int axis, Value keys, Value values) {
  return scatter_into(x, x.shape()[axis], {axis, false}, keys, values);
}

Value within_lengths(const char* op, Value lengths, std::int64_t batch, std::int64_t steps) {
  if (lengths.shape() != Shape{batch} || lengths.dtype() == DType::boolean)
    fail("{}: the lengths must be integers {}, but are {} {}", op, Shape{batch}, lengths.dtype(),
         lengths.shape());
  Trace::current().check_indices(lengths, steps + 1, "length");
  return arange(steps) < unsqueeze(lengths, 1);
}

Value undone_unless(Value kept, Value next, Value old) {
  const Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  std::vector<NodeId> scatters;
  NodeId base = unwrapped(graph, trace.id(next));
  while (graph[base].op == Op::scatter && graph[base].inputs.size() == 3)
    base = unwrapped(graph, graph[scatters.emplace_back(base)].inputs[2]);
  if (base != unwrapped(graph, trace.id(old))) return where(kept, next, old);
  for (const NodeId id : scatters) {
    const int axis = graph[id].as<Scatter>().axis;
    const Value keys = trace.value(graph[id].inputs[0]);
    const Value before = take(old, axis, keys);
    next = scatter_into(next, old.shape()[axis], {axis, false}, where(kept, -1, keys), before);
  }
  return next;
}

}  // namespace detail

using detail::checked;
using detail::fail;

Value index_select(Value x, int axis, Value indices) {
  if (indices.shape().rank() != 1)
    fail("index_select: the indices need one axis, but have shape {}", indices.shape());
  const Value keys = checked(indices, 0, x.shape()[axis]);
  // Of a quantised table, only the chosen rows become real.
  if (const auto table = detail::find_quantized(x); table && x.shape().position(axis) == 0)
    return detail::dequantize({detail::take(table->codes, 0, keys), detail::take(table->scales, 0, keys)},
                              x.dtype());
  return detail::take(x, x.shape().position(axis), keys);
}

Value gather(Value x, int axis, Value indices) {
  axis = x.shape().position(axis);
  const Value source = detail::covered("gather", x, indices, axis);
  return detail::take(source, axis, checked(indices, axis, x.shape()[axis]));
}

Value scatter(Value x, int axis, Value indices, Value source) {
  return detail::scatter_checked("scatter", false, x, axis, indices, source);
}

Value scatter_add(Value x, int axis, Value indices, Value source) {
  return detail::scatter_checked("scatter_add", true, x, axis, indices, source);
}

Value flip(Value x, const Axes& axes) {
  detail::positions(x.shape(), axes, DType::i64);  // refuses an axis that is named twice
  for (const int axis : axes.list) {
    const Value reversed = x.shape()[axis] - 1 - detail::positions(x.shape(), axis, DType::i64);
    const auto backward = [=](Value g, Value, int) { return flip(g, axis); };
    x = detail::Trace::current().add(
        {detail::Op::gather, x.dtype(), x.shape(), {}, detail::Position{x.shape().position(axis)}, backward},
        {x, reversed});
  }
  return x;
}

Value one_hot(Value indices, std::int64_t classes) {
  if (classes < 1) fail("one_hot: needs at least one class, not {}", classes);
  detail::Trace::current().check_indices(indices, classes, "index");
  return cast(unsqueeze(indices, -1) == arange(classes), DType::i64);
}

TopK topk(Value x, std::int64_t count, int axis, bool largest) {
  if (count < 1 || count > x.shape()[axis])
    fail("topk: axis {} of input {} has no top {}", axis, x.shape(), count);
  const Value lines = transpose(x, axis, -1);
  Shape shape = lines.shape();
  detail::narrow(std::exchange(shape[-1], count));
  const Value order = detail::Trace::current().add(
      {detail::Op::sort, DType::i32, shape, {}, detail::Sort{count, largest}}, {lines});
  const Value indices = cast(transpose(order, axis, -1), DType::i64);
  return {detail::take(x, x.shape().position(axis), indices), indices};
}

TopK sort(Value x, int axis, bool descending) { return topk(x, x.shape()[axis], axis, descending); }

}  // namespace lamina
