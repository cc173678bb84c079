#include "cuda/engines/rewritings.hpp"

#include "cuda/kernels/conv_problem.cuh"
#include "framework/plan/lowering/products.hpp"

namespace lamina::detail::cuda {
namespace {

/// [n, c, ..., taps] becomes [n, taps * c and zeros up to `channels`, ...].
NodeId taps_to_channels(Lowering& out, NodeId x, int channels) {
  Shape shape = out.graph[x].shape.erased(-1);
  shape[1] *= out.graph[x].shape[-1];
  return out.slice(out.reshape(out.move_axis(x, shape.rank(), 1), shape), {1}, channels);
}

NodeId times(Lowering& out, NodeId x, double factor) {
  const DType dtype = out.graph[x].dtype;
  return out.apply(Fn::multiply, dtype, {x, out.constant(dtype, out.graph[x].shape, factor)});
}

/// For each channel, the power of two of which its largest element is from 2^14 to 2^15, as a double.
NodeId channel_units(Lowering& out, NodeId x) {
  Shape each;
  for (int axis = 0; axis < out.graph[x].shape.rank(); ++axis)
    each.push_back(axis == 1 ? out.graph[x].shape[1] : 1);
  const Reduction pixels{Fn::maximum, (1U << each.rank()) - 1 - 2};
  const NodeId largest =
      out.add({Op::reduce, DType::f32, each, {out.apply(Fn::abs, DType::f32, {x})}, pixels});
  const NodeId bounded =
      out.apply(Fn::maximum, DType::f32, {largest, out.constant(DType::f32, each, 0x1p-110)});
  // Rump's unit in the first place.
  const NodeId spread = times(out, out.cast(bounded, DType::f64), 0x1p52 + 1);
  return times(out, out.apply(Fn::subtract, DType::f64, {spread, times(out, spread, 1 - 0x1p-53)}), 0x1p-14);
}

}  // namespace

NodeId channels_to_taps(Lowering& out, NodeId x, const Shape& filter) {
  const Shape shape = out.graph[x].shape;
  const int axis = shape.rank() - filter.rank() + 1;
  Shape split = shape.erased(-1).inserted(axis, filter[-1]);
  split[axis + 1] = filter[1];
  return out.move_axis(out.reshape(out.slice(x, {axis}, filter[-1] * filter[1]), split), axis,
                       split.rank() - 1);
}

Node with_width_unfolded(Lowering& out, Node node) {
  auto& [layout, result, precision] = std::get<Contraction>(node.attribute);
  const ConvAxis width = std::exchange(layout.width, {.in = layout.width.out, .out = layout.width.out});
  layout.channels = padded_channels(layout.channels * width.kernel);
  const Window window{node.shape.rank() - 1, width.kernel, width.stride, width.dilation, width.padding};
  node.inputs[0] = taps_to_channels(out, out.unfold(node.inputs[0], window, width.out), layout.channels);
  if (result == Role::filter) {
    node.shape[1] = layout.channels;
    node.shape[-1] = 1;
  } else {
    const NodeId filter = taps_to_channels(out, node.inputs[1], layout.channels);
    node.inputs[1] = out.reshape(filter, out.graph[filter].shape.inserted(-1, 1));
  }
  return node;
}

Node with_dense_filter(Lowering& out, Node node) {
  const auto& op = node.as<Contraction>();
  const Im2colLayout& layout = op.layout;
  if (op.result == Role::filter) return node.shape[1] = layout.channels, node;
  NodeId& filter = node.inputs[op.operand(0) == Role::filter ? 0 : 1];
  Shape dense = out.graph[filter].shape;
  dense[1] = layout.channels;
  const Shape blocks{layout.groups, layout.group_filters(), layout.groups, layout.group_channels(),
                     layout.taps()};
  const DType dtype = out.graph[filter].dtype;
  const NodeId repeated = out.broadcast(out.reshape(filter, blocks.erased(2).inserted(2, 1)), blocks);
  const NodeId is_own =
      out.apply(Fn::equal, DType::boolean, {out.positions(blocks, 0), out.positions(blocks, 2)});
  const NodeId zero = out.constant(dtype, blocks);
  filter = out.reshape(out.apply(Fn::where, dtype, {is_own, repeated, zero}), dense);
  return node;
}

NodeId diagonal_blocks(Lowering& out, NodeId x, const Shape& filter, int groups) {
  const std::int64_t splits = out.graph[x].shape.size() / filter.size() / groups;
  const Shape own{splits, groups, filter[0] / groups, 1, filter[1], filter.size() / filter[0] / filter[1]};
  const NodeId blocks = out.reshape(x, own.erased(3).inserted(3, groups));
  const NodeId found = out.add({Op::gather,
                                out.graph[x].dtype,
                                own,
                                {blocks, out.positions({1, groups, 1, 1, 1, 1}, 1)},
                                Position{3}});
  return out.reshape(found, splits > 1 ? filter.inserted(0, splits) : filter);
}

Node with_floats_split(Lowering& out, Node node) {
  auto& op = std::get<Contraction>(node.attribute);
  (op.result == Role::input ? op.layout.filters : op.layout.channels) *= 3;
  for (const int which : {0, 1}) {
    NodeId& x = node.inputs[which];
    Shape shape = out.graph[x].shape;
    // The parts of a pixel follow each other.
    const int axis = op.result == Role::input && op.operand(which) == Role::filter ? 0 : 1;
    const Shape parts = shape.inserted(axis, 3);
    const auto minus = [&](NodeId a, NodeId b) { return out.apply(Fn::subtract, DType::f32, {a, b}); };
    const NodeId whole = out.broadcast(out.reshape(out.cast(x, DType::f32), shape.inserted(axis, 1)), parts);
    // Veltkamp's splitting rounds to tf32. It is scaled down, so as not to overflow.
    const NodeId small = times(out, whole, 0x1p-14), spread = times(out, small, 0x1p13 + 1);
    const NodeId high = times(out, minus(spread, minus(spread, small)), 0x1p14);
    const NodeId is_low = out.apply(Fn::equal, DType::boolean,
                                    {out.positions(parts, axis), out.constant(DType::i32, parts, which)});
    shape[axis] *= 3;
    x = out.reshape(out.apply(Fn::where, DType::f32, {is_low, minus(whole, high), high}), shape);
  }
  return node;
}

NodeId in_scaled_halves(Lowering& out, Node node, const std::function<NodeId(const Node&)>& lower) {
  auto& op = std::get<Contraction>(node.attribute);
  op.precision = Precision::f16;
  const Im2colLayout& layout = op.layout;
  const Shape blocks{layout.groups, layout.group_filters(), layout.group_channels(), layout.taps()};
  const DType dtype = std::exchange(node.dtype, DType::f32);
  NodeIds units;
  for (NodeId& x : node.inputs) {
    const NodeId whole = out.cast(x, DType::f32), unit = channel_units(out, whole);
    const NodeId factor =
        out.apply(Fn::divide, DType::f64, {out.constant(DType::f64, out.graph[unit].shape, 1), unit});
    x = out.apply(Fn::multiply, DType::f32,
                  {whole, out.broadcast(out.cast(factor, DType::f32), out.graph[x].shape)});
    const Shape along =
        units.empty() ? Shape{layout.groups, 1, blocks[2], 1} : Shape{layout.groups, blocks[1], 1, 1};
    units.push_back(out.reshape(out.broadcast(out.reshape(unit, along), blocks), node.shape));
  }
  const NodeId sums = out.cast(lower(node), DType::f64);
  return out.cast(out.apply(Fn::multiply, DType::f64, {sums, out.apply(Fn::multiply, DType::f64, units)}),
                  dtype);
}

}  // namespace lamina::detail::cuda
