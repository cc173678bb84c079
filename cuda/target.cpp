#include "cuda/target.hpp"

#include <algorithm>

#include "cuda/codegen/loops.hpp"
#include "cuda/engines/attention.hpp"
#include "cuda/engines/im2col.hpp"
#include "cuda/engines/implicit.hpp"
#include "cuda/kernels/conv_problem.cuh"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/plan/depthwise.hpp"

namespace lamina::detail::cuda {
namespace {

/// Why no implicit engine can run `op`, or null.
const char* obstacle(const Contraction& op, const Hardware& hardware) {
  const Im2colLayout& layout = op.layout;
  if (op.precision != Precision::bf16) return "a precision other than bf16";
  if (hardware.architecture < 80) return "a GPU older than Ampere";
  if (layout.groups > 1) return "groups, or a batch of matrix products";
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

}  // namespace

Target::Costs GpuTarget::costs() const {
  // A kernel costs a microsecond or two, in which a multiprocessor runs some hundred thousand instructions.
  return {.spare_work = std::int64_t{100'000} * hardware_.multiprocessors, .unroll = 16, .overlap = 8};
}

Engine GpuTarget::engine(const Contraction& op, DType result, const StepOptions& options) const {
  if (options.engine == ConvEngine::automatic && !options.plain && suits_taps(op.layout)) {
    return {.operands = op.precision == Precision::bf16 ? DType::bf16 : sum_type(op), .by_taps = true};
  }
  const bool forced = options.engine == ConvEngine::implicit && !options.plain;
  const char* refusal = obstacle(op, hardware_);
  if (forced && refusal != nullptr) fail("the implicit engine can't run {}", refusal);
  if (refusal != nullptr || options.plain || options.engine == ConvEngine::im2col)
    return blas_engine(op, result, hardware_);
  if (gains_by_unfolding(op)) return {.channel_multiple = 8, .unfolds_width = true};

  const Im2colLayout& layout = op.layout;
  const int narrowest = std::min(layout.channels, layout.filters);
  const double flops = op.flops();
  // Hopper's pipeline takes longer to start, and works in boxes of 64 channels.
  if (narrowest >= 40 && flops >= 1e9 && wgmma_can_run(op, result, hardware_))
    return wgmma_engine(op, hardware_);
  // With enough reuse, cuBLAS's staged tiles make up for the column matrix.
  const bool large = narrowest >= (layout.pointwise() ? 128 : 256) && flops >= 4e9;
  return large && !forced ? blas_engine(op, result, hardware_) : mma_engine(op, result, hardware_);
}

bool GpuTarget::has_kernel(const Attention& pass) const { return attention_can_run(pass, hardware_); }

std::int64_t GpuTarget::parts(const Task& task) const { return reduction_parts(task, hardware_); }

}  // namespace lamina::detail::cuda
