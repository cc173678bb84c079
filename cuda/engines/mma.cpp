#include <algorithm>

#include "cuda/engines/engines.hpp"
#include "cuda/engines/mma_tiling.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job conv_job(const Contraction& op, const ConvTiling& tiling, const Task& task) {
  SlotTable slots(source_and_filter(op, *task.call));
  const std::string programs = programs_of(task, widest_lanes(task.body, std::min(8, 2 * tiling.n)), slots);
  const std::optional<Staging>& staging = tiling.staging;
  const std::string shape =
      fmt::format("{}, {}, {}, {}, {}, {}", source_of(in_halves(op)), op.result == Role::input, tiling.m,
                  tiling.n, tiling.row_warps, tiling.depth_warps);
  const std::string mainloop =
      staging ? fmt::format("StagedConvMainloop<{}, {}, {}>", shape, staging->pixels, staging->buffers)
              : fmt::format("DirectConvMainloop<{}, {}>", shape, tiling.splits);
  const std::string call =
      fmt::format("MmaConv<{}, {}, {}, Body, Finish>::run(slots.at);", shape, tiling.splits, mainloop);
  const std::size_t floats =
      std::max<std::size_t>(tiling.depth_warps > 1 ? 128 * tiling.m : 0, 8 * task.body.accumulations.size());
  return kernel_job(
      {.header = "mma_conv",
       .definitions = programs,
       .statements = call,
       .slots = slots,
       .grid = {task.accumulates() || staging ? tiling.row_blocks : tiling.row_tiles, tiling.column_tiles,
                tiling.splits},
       .threads = 32 * tiling.warps(),
       .shared_bytes = (staging ? staging->bytes : 0) + floats * tiling.n * tiling.warps() * sizeof(float),
       .precision = op.precision});
}

Job wgrad_job(const Contraction& op, const WgradTiling& tiling, const Task& task) {
  SlotTable slots(task.call->operands);
  const std::string programs = programs_of(task, widest_lanes(task.body, 4), slots);
  const std::optional<Staging>& staging = tiling.staging;
  const std::string shape =
      fmt::format("{}, {}, {}, {}", source_of(op.layout), tiling.m, tiling.column_warps, tiling.depth_warps);
  const std::string mainloop =
      staging ? fmt::format("StagedWgradMainloop<{}, {}, {}, {}, {}>", shape, tiling.splits, staging->rows,
                            staging->pixels, staging->buffers)
              : fmt::format("DirectWgradMainloop<{}, {}>", shape, tiling.splits);
  const std::string call = fmt::format("MmaWgrad<{}, {}, Body>::run(slots.at);", shape, mainloop);
  const std::size_t scratch = std::max(tiling.scratch_bytes(), staging ? staging->bytes : 0);
  return kernel_job({.header = "mma_wgrad",
                     .definitions = programs,
                     .statements = call,
                     .slots = slots,
                     .grid = {tiling.column_tiles, tiling.filter_tiles, tiling.splits},
                     .threads = 32 * tiling.warps(),
                     .shared_bytes = scratch,
                     .precision = op.precision});
}

}  // namespace

ContractionKernel mma_kernel(const Contraction& op, DType result, const Hardware& hardware) {
  const DType factors = factor_type(op.precision);
  const auto kernel = [&](const auto& tiling, auto job, std::int64_t sum_parts) {
    const bool whole = tiling.splits == 1;
    return ContractionKernel{
        .config = {tiling.staging ? "mma staged" : "mma direct", Launcher(std::bind_front(job, op, tiling)),
                   Epilogue{.sum_parts = whole ? sum_parts : 0}},
        .operands = factors,
        .result = whole && result == factors ? factors : DType::f32,
        .channel_multiple = 8,
        .splits = tiling.splits,
        .transposed_filter = needs_transposed_filter(op)};
  };
  if (op.result == Role::filter)
    return kernel(staged_wgrad_tiling(op, hardware).value_or(direct_wgrad_tiling(op, hardware)), wgrad_job,
                  0);
  const ConvTiling tiling = staged_conv_tiling(op, hardware).value_or(direct_conv_tiling(op, hardware));
  return kernel(tiling, conv_job, tiling.row_blocks);
}

}  // namespace lamina::detail::cuda
