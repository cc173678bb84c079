// Chooses the engine for a contraction.

#include <algorithm>

#include "cuda/engines/engines.hpp"
#include "cuda/engines/rewritings.hpp"
#include "cuda/kernels/conv_problem.cuh"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/plan/lowering/depthwise.hpp"

namespace lamina::detail::cuda {
namespace {

/// Why `ConvProblem` can't describe `op`, or null. Its tensors may be counted `factor` times as large.
const char* shape_obstacle(const Contraction& op, int factor) {
  const Im2colLayout& layout = op.layout;
  const std::int64_t widest = std::max(layout.channels, layout.filters);
  if (widest > 1 << 19) return "2^19 channels";
  const std::int64_t largest =
      std::max<std::int64_t>({layout.input_pixels() * padded_channels(layout.channels),
                              layout.rows() * padded_channels(layout.filters),
                              std::int64_t{layout.taps()} * padded_channels(layout.group_channels()) *
                                  padded_channels(layout.filters)});
  if (factor * largest >= 1 << 30) return "a tensor of 2^30 elements";
  for (const ConvAxis& axis : {layout.depth, layout.height, layout.width}) {
    if (op.result == Role::input && axis.stride > 1 && axis.dilation > 1)
      return "the data gradient of stride with dilation";
  }
  return nullptr;
}

/// Why no implicit engine can run `op`, or null.
const char* obstacle(const Contraction& op, const Hardware& hardware) {
  const Im2colLayout& layout = op.layout;
  if (const char* reason = tensor_core_obstacle(op.precision, hardware)) return reason;
  const bool halves = is_half(factor_type(op.precision));
  if (layout.groups > 1 && 1.0 * layout.taps() * layout.channels * layout.filters > 1 << 26)
    return "groups of so many channels";
  if (layout.groups > 1 && !halves && (layout.channels % 8 != 0 || layout.filters % 8 != 0))
    return "groups of floats whose channels are no multiple of 8";
  return shape_obstacle(op, halves ? 1 : 3);
}

/// Exact floats take three products of tf32. That pays only in place of a column matrix, and only on the
/// cards for data centres, whose tf32 is many times as fast as their floats.
bool suits_tensor_cores(const Contraction& op, const Hardware& hardware) {
  return op.precision != Precision::f32 ||
         (!op.layout.pointwise() && hardware.architecture % 10 == 0 && hardware.architecture <= 100);
}

/// One or three channels waste most of each load. Taps along the width can fill the rest.
bool gains_by_unfolding(const Contraction& op) {
  const Im2colLayout& layout = op.layout;
  if (op.result == Role::input || layout.groups > 1 || layout.channels >= 8 || layout.width.kernel == 1)
    return false;
  const std::int64_t unfolded = std::int64_t{layout.taps()} / layout.width.kernel *
                                padded_channels(layout.channels * layout.width.kernel);
  return 3 * round_up(unfolded, 32) <= 2 * round_up(std::int64_t{8} * layout.taps(), 32);
}

/// Hopper's pipeline takes longer to start, and works in boxes of 64 channels.
bool suits_wgmma(const Node& node, const Hardware& hardware) {
  const auto& op = node.as<Contraction>();
  const int waste = op.layout.groups > 1 ? std::clamp(64 / op.layout.group_channels(), 1, 4) : 1;
  return std::min(op.layout.channels, op.layout.filters) >= 40 && op.flops() * waste >= 1e9 &&
         wgmma_can_run(op, node.dtype, hardware);
}

/// With enough reuse, cuBLAS's staged tiles make up for the column matrix.
bool suits_cublas(const Contraction& op) {
  const int narrowest = std::min(op.layout.group_channels(), op.layout.group_filters());
  return op.precision != Precision::f32 && narrowest >= (op.layout.pointwise() ? 128 : 256) &&
         op.flops() >= 4e9;
}

/// Whether only its floats keep `node` from wgmma, which would take it in the precision `instead`.
bool suits_wgmma_in(Precision instead, Node node, const Hardware& hardware) {
  auto& op = std::get<Contraction>(node.attribute);
  op.precision = instead;
  return !op.layout.pointwise() && shape_obstacle(op, 6) == nullptr && suits_wgmma(node, hardware);
}

/// The result of `node`, which may have splits. Rewriting it doesn't change the `flops` that it counts for.
NodeId call_implicit(Lowering& out, Node node, double flops, bool forced, const Hardware& hardware) {
  const Contraction op = node.as<Contraction>();
  const Shape shape = node.shape;
  const bool is_wgrad = op.result == Role::filter;
  if (gains_by_unfolding(op)) {
    const Node unfolded = with_width_unfolded(out, node);
    if (obstacle(unfolded.as<Contraction>(), hardware) == nullptr) {
      const NodeId result = call_implicit(out, unfolded, flops, forced, hardware);
      return is_wgrad ? channels_to_taps(out, result, shape) : result;
    }
  }
  if (suits_chains(op, hardware)) return call_contraction(out, node, narrow_kernel(op, node.dtype, hardware));
  const bool splits = op.precision == Precision::f32 && op.layout.groups == 1 &&
                      suits_wgmma_in(Precision::tf32, node, hardware);
  const bool wgmma = splits || (op.precision != Precision::f32 && suits_wgmma(node, hardware));
  if (!wgmma && !forced && suits_cublas(op))
    return call_contraction(out, node, im2col_kernel(op, node.dtype, hardware));

  if (splits) node = with_floats_split(out, node);
  if (op.layout.groups > 1) node = with_dense_filter(out, node);
  ContractionKernel kernel =
      wgmma ? wgmma_kernel(node.as<Contraction>(), hardware) : mma_kernel(op, node.dtype, hardware);
  kernel.config.flops = flops;
  const NodeId result = call_contraction(out, node, kernel);
  return op.layout.groups > 1 && is_wgrad ? diagonal_blocks(out, result, shape, op.layout.groups) : result;
}

}  // namespace

Im2colLayout in_halves(const Contraction& op) {
  Im2colLayout layout = op.layout;
  int& sources = op.result == Role::input ? layout.filters : layout.channels;
  if (op.result != Role::filter && !is_half(factor_type(op.precision)))
    sources = 2 * padded_channels(sources);
  return layout;
}

NodeId lower_contraction(Lowering& out, const Node& node, const Hardware& hardware) {
  const auto& op = node.as<Contraction>();
  const ConvEngine engine = out.options.plain ? ConvEngine::im2col : out.options.engine;
  if (engine == ConvEngine::automatic && is_depthwise(op.layout)) {
    if (shape_obstacle(op, 1) == nullptr) return lower_depthwise(out, node, hardware);
    if (suits_taps(op.layout)) return lower_by_taps(out, node, factor_type(op.precision), false);
  }
  const bool forced = engine == ConvEngine::implicit;
  const char* refusal = obstacle(op, hardware);
  if (forced && refusal != nullptr) fail("the implicit engine can't run {}", refusal);
  const bool is_implicit =
      forced || (engine == ConvEngine::automatic && refusal == nullptr && suits_tensor_cores(op, hardware));
  if (is_implicit && op.result == Role::filter && op.precision == Precision::tf32 &&
      suits_wgmma_in(Precision::f16, node, hardware))
    return in_scaled_halves(out, node,
                            [&](const Node& scaled) { return lower_contraction(out, scaled, hardware); });
  return sum_splits(out, node,
                    is_implicit ? call_implicit(out, node, op.flops(), forced, hardware)
                                : call_contraction(out, node, im2col_kernel(op, node.dtype, hardware)));
}

}  // namespace lamina::detail::cuda
