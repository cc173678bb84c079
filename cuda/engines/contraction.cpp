// Chooses the engine for a contraction.

#include <algorithm>

#include "cuda/engines/engines.hpp"
#include "cuda/kernels/conv_problem.cuh"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/plan/lowering/depthwise.hpp"

namespace lamina::detail::cuda {
namespace {

/// Why no implicit engine can run `op`, or null.
const char* obstacle(const Contraction& op, const Hardware& hardware) {
  const Im2colLayout& layout = op.layout;
  if (const char* reason = tensor_core_obstacle(op.precision, hardware)) return reason;
  if (layout.groups > 1) return "groups";
  const std::int64_t widest = padded_channels(std::max(layout.channels, layout.filters));
  const std::int64_t filter = std::int64_t{layout.taps()} * padded_channels(layout.channels) * layout.filters;
  const std::int64_t largest =
      std::max<std::int64_t>({layout.input_pixels() * padded_channels(layout.channels),
                              layout.rows() * padded_channels(layout.filters), filter});
  if (largest >= 1 << 30 || widest > 1 << 19) return "a tensor of 2^30 elements or 2^19 channels";
  for (const ConvAxis& axis : {layout.depth, layout.height, layout.width}) {
    if (op.result == Role::input && axis.stride > 1 && axis.dilation > 1)
      return "the data gradient of stride with dilation";
  }
  return nullptr;
}

/// One or three channels waste most of each load. Taps along the width can fill the rest.
bool gains_by_unfolding(const Contraction& op) {
  const Im2colLayout& layout = op.layout;
  if (op.result == Role::input || layout.channels >= 8 || layout.width.kernel == 1) return false;
  const std::int64_t unfolded = std::int64_t{layout.taps()} / layout.width.kernel *
                                padded_channels(layout.channels * layout.width.kernel);
  return 3 * round_up(unfolded, 32) <= 2 * round_up(std::int64_t{8} * layout.taps(), 32);
}

/// [n, c, ..., taps] becomes [n, taps * c and zeros up to `channels`, ...].
NodeId taps_to_channels(Lowering& out, NodeId x, int channels) {
  Shape shape = out.graph[x].shape.erased(-1);
  shape[1] *= out.graph[x].shape[-1];
  return out.slice(out.reshape(out.move_axis(x, shape.rank(), 1), shape), {1}, channels);
}

/// The way back for a filter of shape `filter`, which may have an axis of splits in front.
NodeId channels_to_taps(Lowering& out, NodeId x, const Shape& filter) {
  const Shape shape = out.graph[x].shape;
  const int axis = shape.rank() - filter.rank() + 1;
  Shape split = shape.erased(-1).inserted(axis, filter[-1]);
  split[axis + 1] = filter[1];
  return out.move_axis(out.reshape(out.slice(x, {axis}, filter[-1] * filter[1]), split), axis,
                       split.rank() - 1);
}

/// A convolution one tap wide, whose channels are the old taps along the width times the old channels.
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

ContractionKernel implicit_kernel(const Node& node, bool forced, const Hardware& hardware) {
  const auto& op = node.as<Contraction>();
  const int narrowest = std::min(op.layout.channels, op.layout.filters);
  // Hopper's pipeline takes longer to start, and works in boxes of 64 channels.
  if (narrowest >= 40 && op.flops() >= 1e9 && wgmma_can_run(op, node.dtype, hardware))
    return wgmma_kernel(op, hardware);
  // With enough reuse, cuBLAS's staged tiles make up for the column matrix.
  const bool large = narrowest >= (op.layout.pointwise() ? 128 : 256) && op.flops() >= 4e9;
  return large && !forced ? im2col_kernel(op, node.dtype, hardware) : mma_kernel(op, node.dtype, hardware);
}

}  // namespace

NodeId lower_contraction(Lowering& out, const Node& node, const Hardware& hardware) {
  const auto& op = node.as<Contraction>();
  const ConvEngine engine = out.options.plain ? ConvEngine::im2col : out.options.engine;
  if (engine == ConvEngine::automatic && suits_taps(op.layout))
    return lower_by_taps(out, node, factor_type(op.precision), false);
  const bool forced = engine == ConvEngine::implicit;
  const char* refusal = obstacle(op, hardware);
  if (forced && refusal != nullptr) fail("the implicit engine can't run {}", refusal);
  if (refusal != nullptr || engine == ConvEngine::im2col)
    return sum_splits(out, node, call_contraction(out, node, im2col_kernel(op, node.dtype, hardware)));

  if (gains_by_unfolding(op)) {
    const Node unfolded = with_width_unfolded(out, node);
    if (obstacle(unfolded.as<Contraction>(), hardware) == nullptr) {
      const NodeId result = call_contraction(out, unfolded, implicit_kernel(unfolded, forced, hardware));
      return sum_splits(out, node,
                        op.result == Role::filter ? channels_to_taps(out, result, node.shape) : result);
    }
  }
  return sum_splits(out, node, call_contraction(out, node, implicit_kernel(node, forced, hardware)));
}

}  // namespace lamina::detail::cuda
