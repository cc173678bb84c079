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
  const bool is_wgrad = op.result == Role::filter;
  if (is_wgrad) op.layout.batch *= 3, op.precision = Precision::bf16;
  if (!is_wgrad) (op.result == Role::input ? op.layout.filters : op.layout.channels) *= 3;
  for (const int which : {0, 1}) {
    NodeId& x = node.inputs[which];
    Shape shape = out.graph[x].shape;
    // The parts of a sample follow each other, and so do those of a pixel.
    const int summed = is_wgrad || (op.result == Role::input && op.operand(which) == Role::filter) ? 0 : 1;
    const int axis = is_wgrad ? 1 : summed;
    const Shape parts = shape.inserted(axis, 3);
    const auto minus = [&](NodeId a, NodeId b) { return out.apply(Fn::subtract, DType::f32, {a, b}); };
    const NodeId whole = out.broadcast(out.reshape(out.cast(x, DType::f32), shape.inserted(axis, 1)), parts);
    const auto times = [&](NodeId a, double b) {
      return out.apply(Fn::multiply, DType::f32, {a, out.constant(DType::f32, parts, b)});
    };
    // Veltkamp's splitting rounds to tf32. It is scaled down, so as not to overflow.
    const NodeId small = times(whole, 0x1p-14), spread = times(small, 0x1p13 + 1);
    const NodeId high = is_wgrad ? rounded(out, whole, Precision::bf16, DType::f32)
                                 : times(minus(spread, minus(spread, small)), 0x1p14);
    const NodeId is_low = out.apply(Fn::equal, DType::boolean,
                                    {out.positions(parts, axis), out.constant(DType::i32, parts, which)});
    shape[summed] *= 3;
    x = out.reshape(out.apply(Fn::where, DType::f32, {is_low, minus(whole, high), high}), shape);
  }
  return node;
}

}  // namespace lamina::detail::cuda
