// Ops that give shapes, make tensors, or move elements by a fixed rule.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lamina/layers/shapes.hpp>

#include "framework/core/bytes.hpp"
#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

Outputs sizes_of(Call& call) {
  const Shape shape = call[0].shape();
  const auto bound = [&](const char* name, std::int64_t absent) {
    const auto at = call.attribute<std::int64_t>(name, absent);
    return shape.begin() + std::clamp<std::int64_t>(at < 0 ? at + shape.rank() : at, 0, shape.rank());
  };
  const auto *begin = bound("start", 0), *end = bound("end", shape.rank());
  return begin < end ? literal(Tensor({end - begin}, Ints(begin, end))) : Value();
}

Outputs filled(Call& call) {
  const Tensor number = call.attribute<Tensor>("value", Tensor::full({1}, 0)).reshape({});
  const Shape shape = shape_of(call.integers(0));
  return shape.size() > 0 ? broadcast_to(literal(number.to(call.frame.computed(number.dtype()))), shape)
                          : Value();
}

Outputs range(Call& call) {
  const double count = std::ceil((call.known(1).item() - call.known(0).item()) / call.known(2).item());
  if (!(count <= static_cast<double>(Shape::max_size))) fail("it would have {} elements", count);
  if (count < 1) return Value();
  const Value steps = arange(static_cast<std::int64_t>(count), call[0].dtype());
  return steps * reshape(call[2], {}) + reshape(call[0], {});
}

Outputs reshaped(Call& call) {
  const Value x = call[0];
  Shape shape = shape_of(call.integers(1));
  const bool copies = !call.flag("allowzero");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (copies && shape[axis] == 0) shape[axis] = x.shape()[axis];
  }
  return reshape(x, shape);
}

Outputs flattened(Call& call) {
  const Value x = call[0];
  const int axis = call.integer("axis", 1);
  return reshape(x, {size_between(x.shape(), 0, axis < 0 ? x.shape().position(axis) : axis), -1});
}

/// Counted from the front of a shape with `rank` axes, and in order.
std::vector<int> sorted_axes(std::vector<int> axes, std::size_t rank) {
  for (int& axis : axes) axis = shape_of(Ints(rank, 1)).position(axis);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("an axis is named twice");
  return axes;
}

Outputs squeezed(Call& call) {
  Value x = call[0];
  const std::vector<int> axes = sorted_axes(call.axes(1), x.shape().rank());
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    if (axes.empty() ? x.shape()[axis] == 1 : std::ranges::count(axes, axis) > 0) x = squeeze(x, axis);
  }
  return x;
}

Outputs unsqueezed(Call& call) {
  Shape shape = call[0].shape();
  const std::vector<int> axes = call.axes(1);
  for (const int axis : sorted_axes(axes, shape.rank() + axes.size())) shape = shape.inserted(axis, 1);
  return reshape(call[0], shape);
}

Outputs transposed(Call& call) {
  std::vector<int> order = call.list("perm");
  for (int axis = order.empty() ? call[0].shape().rank() : 0; axis > 0; --axis) order.push_back(axis - 1);
  return permute(call[0], order);
}

Outputs joined(Call& call) {
  std::vector<Value> parts;
  for (std::size_t input = 0; input < call.inputs(); ++input) {
    if (call.has(input)) parts.push_back(call[input]);
  }
  const int axis = call.integer("axis");
  return parts.empty() ? Value() : cat(parts, axis);
}

Outputs pieces(Call& call) {
  const Value x = call[0];
  const int axis = call.integer("axis", 0);
  const std::int64_t count = std::ssize(call.node.outputs);
  std::vector<Value> all =
      call.has(1) ? split(x, call.integers(1), axis) : split(x, divide_up(x.shape()[axis], count), axis);
  if (call.integer("num_outputs", count) != count || std::ssize(all) != count)
    fail("axis {} of input {} doesn't fall into {} pieces", axis, x.shape(), count);
  return all;
}

Outputs sliced(Call& call) {
  const Ints begins = call.integers(1), ends = call.integers(2);
  const Ints steps = call.has(4) ? call.integers(4) : Ints(begins.size(), 1);
  const std::vector<int> axes = call.has(3) ? call.axes(3) : first_numbers(begins.size());
  if (ends.size() != begins.size() || steps.size() != begins.size() || axes.size() != begins.size())
    fail("the starts, ends, axes and steps differ in number");
  Value x = call[0];
  sorted_axes(axes, x.shape().rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = x.shape()[axes[i]], step = std::clamp(steps[i], -size, size);
    const auto from_front = [&](std::int64_t at) { return at < 0 ? at + size : at; };
    std::int64_t begin = std::clamp<std::int64_t>(from_front(begins[i]), 0, size);
    std::int64_t end = std::clamp<std::int64_t>(from_front(ends[i]), step < 0 ? -1 : 0, size);
    if (step < 0)
      x = flip(x, axes[i]), begin = std::max<std::int64_t>(size - 1 - begin, 0), end = size - 1 - end;
    if (begin >= end) return Value();
    if (end - begin < size || std::abs(step) != 1) x = slice(x, axes[i], begin, end, std::abs(step));
  }
  return x;
}

Outputs expanded(Call& call) {
  const Shape shape = shape_of(call.integers(1));
  return shape.size() > 0 ? broadcast_to(call[0], broadcast_shapes("Expand", call[0].shape(), shape))
                          : Value();
}

Outputs tiled(Call& call) {
  Value x = call[0];
  const Shape times = shape_of(call.integers(1));
  if (times.rank() != x.shape().rank()) fail("input {} can't be repeated {} times", x.shape(), times);
  if (times.size() == 0) return Value();
  for (int axis = 0; axis < times.rank(); ++axis) {
    const Shape shape = x.shape();
    x = reshape(broadcast_to(unsqueeze(x, axis), shape.inserted(axis, times[axis])),
                shape.erased(axis).inserted(axis, -1));
  }
  return x;
}

Outputs padded(Call& call) {
  Value x = call[0];
  const std::vector<int> amounts = call.axes(1),
                         axes = call.has(3) ? call.axes(3) : first_numbers(x.shape().rank());
  if (amounts.size() != 2 * axes.size()) fail("it needs two amounts for each of {} axes", axes.size());
  const std::string name = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const PadMode mode = name == "reflect" ? PadMode::reflect
                       : name == "edge"  ? PadMode::replicate
                                         : PadMode::circular;
  double fill = 0;
  if (call.has(2)) fill = is_real(x.dtype()) ? call.known(2).item() : small(call.only_integer(2));
  sorted_axes(axes, x.shape().rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t before = amounts[i], after = amounts[i + axes.size()];
    if (before == 0 && after == 0) continue;
    if (name == "constant") {
      x = pad(x, axes[i], before, after, fill);
    } else {
      const Value places = reshape(arange(x.shape()[axes[i]]), {1, -1});
      const Value sources = lamina::pad({before, after}, {.mode = mode})(call.frame.self, places);
      x = take(x, x.shape().position(axes[i]), reshape(sources, {-1}));
    }
  }
  return x;
}

Outputs triangle(Call& call) {
  const Value x = call[0];
  const Value diagonal = positions(x.shape(), -1, DType::i64) - positions(x.shape(), -2, DType::i64);
  const Value k = call.has(1) ? reshape(call[1], {}) : 0;
  return cast(where(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0), x.dtype());
}

Outputs depth_to_space(Call& call) {
  const Shape in = call[0].shape();
  const std::int64_t side = call.integer("blocksize");
  const Value blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permute(reshape(call[0], {in[0], side, side, -1, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(call[0], {in[0], -1, side, side, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {in[0], -1, in[2] * side, in[3] * side});
}

}  // namespace

Importers shape_importers() {
  return {{"Shape", sizes_of},
          {"Size", [](Call& call) -> Outputs { return cast(call[0].shape().size(), DType::i64); }},
          {"ConstantOfShape", filled},
          {"Range", range},
          {"Reshape", reshaped},
          {"Flatten", flattened},
          {"Squeeze", squeezed},
          {"Unsqueeze", unsqueezed},
          {"Transpose", transposed},
          {"Concat", joined},
          {"Split", pieces},
          {"Slice", sliced},
          {"Expand", expanded},
          {"Tile", tiled},
          {"Pad", padded},
          {"Trilu", triangle},
          {"DepthToSpace", depth_to_space}};
}

}  // namespace lamina::detail::onnx
