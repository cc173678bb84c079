// Small products are bound by latency. Large tiles load the least, so these start from the largest, and give
// up size until there are warps enough to keep every multiprocessor busy.

#include <algorithm>
#include <bit>

#include "cuda/engines/engines.hpp"
#include "cuda/engines/mma_tiling.hpp"
#include "cuda/kernels/conv_problem.cuh"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cuda {
namespace {

/// The power of two of fragments, each `fragment` long, that covers `size`, within limits.
int fragments_for(std::int64_t size, int fragment, int least, int most) {
  return static_cast<int>(
      std::clamp<std::uint64_t>(std::bit_ceil<std::uint64_t>(divide_up(size, fragment)), least, most));
}

/// Doubles the number of warps in the way that costs least, for a depth of `steps`. False if none is left.
bool double_warps(ConvTiling& tiling, std::int64_t steps) {
  const std::int64_t steps_each = divide_up(steps, tiling.depth_warps * tiling.splits);
  if (tiling.m > 2) {
    tiling.m /= 2;
  } else if (tiling.depth_warps < 8 && steps_each > 2) {
    tiling.depth_warps *= 2;
  } else if (tiling.n > 4) {
    tiling.n /= 2;
  } else if (tiling.splits < 16 && steps_each > (tiling.splits == 1 ? 16 : 6)) {
    tiling.splits *= 2;  // the first split costs a second kernel
  } else if (tiling.m > 1) {
    tiling.m /= 2;
  } else if (tiling.n > 2) {
    tiling.n /= 2;
  } else {
    return false;
  }
  return true;
}

}  // namespace

ConvTiling direct_conv_tiling(const Contraction& op, const Hardware& hardware) {
  const ConvProblem problem(in_halves(op), op.result == Role::input);
  const int n = fragments_for(problem.group_targets, 8, 2, 8);
  const std::int64_t steps = divide_up(std::int64_t{problem.taps} * problem.band(8 * n), 32);
  ConvTiling tiling{fragments_for(problem.rows, 16, 1, n == 8 ? 2 : 4), n};
  const auto count_tiles = [&] {
    tiling.row_tiles = divide_up(problem.rows, tiling.block_rows()) * problem.phases;
    tiling.column_tiles = divide_up(problem.target_channels, 8 * tiling.n);
    return tiling.row_tiles * tiling.column_tiles;
  };
  while (count_tiles() * tiling.depth_warps * tiling.splits < 7 * hardware.multiprocessors &&
         double_warps(tiling, steps)) {
  }
  tiling.row_warps = std::max(1, 4 / tiling.depth_warps);
  count_tiles();
  // Four blocks to a multiprocessor, each with equally many tiles.
  const std::int64_t resident = divide_up(4 * hardware.multiprocessors, tiling.column_tiles);
  tiling.row_blocks = divide_up(tiling.row_tiles, divide_up(tiling.row_tiles, resident));
  return tiling;
}

WgradTiling direct_wgrad_tiling(const Contraction& op, const Hardware& hardware) {
  const ConvProblem problem(op.layout, false);
  const std::int64_t steps = divide_up(problem.rows, 16);
  const bool halves = is_half(factor_type(op.precision));
  WgradTiling tiling{fragments_for(problem.group_targets, 16, 1, halves ? 4 : 2)};
  const auto warp_columns = [&] {
    return divide_up(std::int64_t{problem.taps} * problem.band(16 * tiling.m), 64);
  };
  const auto filter_tiles = [&] { return divide_up(problem.target_channels, 16 * tiling.m); };
  // A warp should have a few steps for each sum that it hands on.
  while (tiling.m > 1 &&
         filter_tiles() * warp_columns() * divide_up(steps, 4 * tiling.m) < 4 * hardware.multiprocessors)
    tiling.m /= 2;
  // Warps side by side share their pixels through the cache, but each block then has more partial sums.
  for (const int warps : {2, 3, 5}) {
    if (steps > 64 && warp_columns() % warps == 0) tiling.column_warps = warps;
  }
  const int most_warps = tiling.m == 4 ? 6 : halves ? 12 : 8;  // by their registers
  tiling.depth_warps = static_cast<int>(
      std::clamp<std::int64_t>(steps / 2, 1, std::clamp(most_warps / tiling.column_warps, 1, 8)));
  while (tiling.depth_warps > 1 && tiling.scratch_bytes() > hardware.shared_bytes) --tiling.depth_warps;
  tiling.column_tiles = warp_columns() / tiling.column_warps;
  tiling.filter_tiles = filter_tiles();
  // Split-K fills one wave of blocks, as long as each warp keeps four steps.
  const std::int64_t wave = (tiling.warps() <= 4 ? 2 : 1) * hardware.multiprocessors;
  tiling.splits = std::max<std::int64_t>(
      1, std::min(wave / (tiling.column_tiles * tiling.filter_tiles), steps / (4 * tiling.depth_warps)));
  return tiling;
}

}  // namespace lamina::detail::cuda
