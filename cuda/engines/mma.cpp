#include <algorithm>

#include "cuda/codegen/program_source.hpp"
#include "cuda/engines/implicit.hpp"
#include "cuda/engines/mma_tiling.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

Job conv_job(const Task& task, const Hardware& hardware) {
  const Contraction& op = task.product->op;
  const ConvTiling tiling = tile_conv(op, hardware);
  SlotTable slots(source_and_filter(*task.product));
  const std::string programs = programs_of(task, widest_lanes(task.body, std::min(8, 2 * tiling.n)), slots);
  const std::optional<Staging>& staging = tiling.staging;
  const std::string shape =
      fmt::format("{}, {}, {}, {}, {}, {}", source_of(op.layout), op.result == Role::input, tiling.m,
                  tiling.n, tiling.row_warps, tiling.depth_warps);
  const std::string mainloop =
      staging ? fmt::format("StagedConvMainloop<{}, {}, {}>", shape, staging->pixels, staging->buffers)
              : fmt::format("DirectConvMainloop<{}, {}>", shape, tiling.splits);
  const std::string call =
      fmt::format("MmaConv<{}, {}, {}, Body, Finish>::run(slots.at);", shape, tiling.splits, mainloop);
  const int warps = tiling.row_warps * tiling.depth_warps;
  const std::size_t floats =
      std::max<std::size_t>(tiling.depth_warps > 1 ? 128 * tiling.m : 0, 8 * task.body.accumulations.size());
  return kernel_job(
      {.header = "mma_conv",
       .definitions = programs,
       .statements = call,
       .slots = slots.slots(),
       .grid = {task.accumulates() || staging ? tiling.row_blocks : tiling.row_tiles, tiling.column_tiles,
                tiling.splits},
       .threads = 32 * warps,
       .shared_bytes = (staging ? staging->bytes : 0) + floats * tiling.n * warps * sizeof(float)});
}

Job wgrad_job(const Task& task, const Hardware& hardware) {
  const Contraction& op = task.product->op;
  const WgradTiling tiling = tile_wgrad(op, hardware);
  SlotTable slots(task.product->operands);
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
                     .slots = slots.slots(),
                     .grid = {tiling.column_tiles, tiling.filter_tiles, tiling.splits},
                     .threads = 32 * tiling.column_warps * tiling.depth_warps,
                     .shared_bytes = scratch});
}

}  // namespace

Engine mma_engine(const Contraction& op, DType result, const Hardware& hardware) {
  Engine engine{.kind = mma_kind, .operands = DType::bf16, .channel_multiple = 8, .fuses = true};
  if (op.result == Role::filter) {
    engine.splits = tile_wgrad(op, hardware).splits;
  } else {
    const ConvTiling tiling = tile_conv(op, hardware);
    engine.splits = tiling.splits;
    if (tiling.splits == 1) engine.sum_parts = tiling.row_blocks;
  }
  if (engine.splits == 1 && result == DType::bf16) engine.result = DType::bf16;
  return engine;
}

Job mma_job(const Task& task, const Hardware& hardware) {
  return task.product->op.result == Role::filter ? wgrad_job(task, hardware) : conv_job(task, hardware);
}

}  // namespace lamina::detail::cuda
