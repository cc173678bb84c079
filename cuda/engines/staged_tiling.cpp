// Tries a few tilings, and takes the one that a rough count of clock cycles finds fastest.

#include <algorithm>
#include <bit>
#include <limits>

#include "cuda/engines/engines.hpp"
#include "cuda/engines/mma_tiling.hpp"
#include "cuda/kernels/halo.cuh"
#include "framework/core/bytes.hpp"
#include "framework/plan/plan.hpp"

namespace lamina::detail::cuda {
namespace {

/// What a multiprocessor gets from the second-level cache in one clock cycle.
constexpr std::int64_t bytes_per_cycle = 40;
constexpr std::int64_t does_not_fit = std::numeric_limits<std::int64_t>::max();

/// Staging pays where taps share pixels, and there are rows enough to fill the device.
bool worth_staging(const Contraction& op, const Halo& halo) {
  const ConvProblem& problem = halo.problem;
  const double numbered = static_cast<double>(op.layout.batch) * Halo::extent(problem.depth) *
                          Halo::extent(problem.height) * Halo::extent(problem.width);
  return op.layout.groups == 1 && problem.rows * std::int64_t{problem.phases} >= 4096 &&
         numbered * 1.5 < 1.0 * problem.rows * problem.taps && numbered * problem.source_channels < 1 << 30;
}

/// The most pixels that any tile of `rows` rows reads. Tiles start at the same places in every few samples.
int most_pixels(const Halo& halo, int rows) {
  const std::int64_t period = std::int64_t{rows} * halo.problem.depth.positions() *
                              halo.problem.height.positions() * halo.problem.width.positions();
  int most = 0;
  for (int top = 0; top < std::min<std::int64_t>(halo.problem.rows, period); top += rows)
    most = std::max(most, halo.pixels(top, rows));
  return most;
}

/// Completes `tiling`, whose warps are set, and gives the cycles of the busiest multiprocessor.
std::int64_t complete(ConvTiling& tiling, const Halo& halo, const Contraction& op, const Hardware& hardware) {
  const ConvProblem& problem = halo.problem;
  const int m = tiling.m;
  const int n = tiling.n;
  const int rows = tiling.block_rows();
  tiling.row_tiles = divide_up(problem.rows, rows) * problem.phases;
  tiling.column_tiles = divide_up(problem.target_channels, 8 * n);
  const std::int64_t tiles_each = divide_up(tiling.row_tiles * tiling.column_tiles, hardware.multiprocessors);

  // Shared memory holds the block's part of the filter, one or two tiles, and scratch for the sums.
  const std::int64_t vectors = round_up(std::int64_t{op.layout.taps()} * halo.vectors(), 2);
  const std::int64_t filter_bytes =
      128 *
      (problem.width.backward && is_half(factor_type(op.precision)) ? vectors * (n + 1) : (vectors + 1) * n);
  const int pixels = most_pixels(halo, rows);
  const std::int64_t tile_bytes = std::int64_t{pixels} * halo.pitch();
  const std::int64_t scratch_bytes =
      (tiling.depth_warps > 1 ? 512 * m : 32 * most_members) * n * tiling.warps();
  const auto occupancy = [&](int buffers) {
    const std::int64_t bytes =
        filter_bytes + buffers * tile_bytes + (tiling.depth_warps > 1 ? scratch_bytes : 2048) + 1024;
    const int warps_by_registers = m * n > 8 ? 8 : 16;
    return std::min<std::int64_t>(warps_by_registers / tiling.warps(), hardware.shared_bytes / bytes);
  };
  // One buffer will do if all tiles are resident at once.
  const int buffers = occupancy(1) >= tiles_each ? 1 : 2;
  const std::int64_t blocks = std::min(tiles_each, occupancy(buffers));
  tiling.staging = {rows, pixels, buffers, filter_bytes + buffers * tile_bytes};
  if (blocks == 0 || tiling.staging->bytes + scratch_bytes > hardware.shared_bytes) return does_not_fit;
  const std::int64_t resident =
      std::max<std::int64_t>(1, blocks * hardware.multiprocessors / tiling.column_tiles);
  tiling.row_blocks = buffers == 1 ? tiling.row_tiles : std::min(tiling.row_tiles, resident);

  // A step of 16 terms is bound by its ldmatrix or by its mma, and few warps can't hide their latency.
  const int products = op.precision == Precision::f32 ? 3 : 1;
  const std::int64_t mainloop =
      tiling.row_warps * vectors / 2 / problem.phases * std::max(4 * m + 2 * n, 2 * m * n * products);
  const std::int64_t stalled = blocks * tiling.warps() < 8 ? mainloop * 3 / 2 : mainloop;
  const std::int64_t epilogue = rows * n * tiling.depth_warps / 2;
  return tiles_each * (stalled + tile_bytes / bytes_per_cycle + epilogue) +
         blocks * filter_bytes / bytes_per_cycle;
}

/// The same for the weight gradient in tiles of `rows` pixels, where partial sums cost too.
std::int64_t complete(WgradTiling& tiling, const Halo& halo, int rows, const Hardware& hardware) {
  const ConvProblem& problem = halo.problem;
  const int m = tiling.m;
  const int warps_by_registers = m == 4 ? 10 : 12;
  tiling.depth_warps =
      static_cast<int>(std::bit_floor<unsigned>(std::min(8, warps_by_registers / tiling.column_warps)));
  tiling.column_tiles = divide_up(std::int64_t{problem.taps} * halo.vectors(), 8 * tiling.column_warps);
  tiling.filter_tiles = divide_up(problem.target_channels, 16 * m);
  // Split-K fills one wave of blocks.
  const std::int64_t blocks = tiling.column_tiles * tiling.filter_tiles;
  const std::int64_t tiles = divide_up(problem.rows, rows);
  const std::int64_t tiles_each =
      divide_up(tiles, std::max<std::int64_t>(1, hardware.multiprocessors / blocks));
  tiling.splits = divide_up(tiles, tiles_each);

  // A tile has the source's pixels and the output's gradient.
  const int pixels = most_pixels(halo, rows);
  const std::int64_t tile_bytes = std::int64_t{pixels} * halo.pitch() + rows * (2 * m + 1) * 16;
  const int buffers = tiles_each > 1 ? 2 : 1;
  tiling.staging = {rows, pixels, buffers, buffers * tile_bytes};
  if (std::max(tiling.staging->bytes, tiling.scratch_bytes()) > hardware.shared_bytes) return does_not_fit;

  const std::int64_t mainloop =
      rows / 16 * round_up(tiling.warps(), 4) / tiling.depth_warps * std::max(4 * m + 20, 16 * m);
  const std::int64_t copy = tile_bytes / bytes_per_cycle;
  const std::int64_t each_tile = std::max(mainloop, copy) + copy / 2 + 200;
  const std::int64_t epilogue =
      tiling.scratch_bytes() / 48 + 3 * tiling.scratch_bytes() / tiling.depth_warps / bytes_per_cycle;
  return divide_up(blocks, hardware.multiprocessors) * (copy + tiles_each * each_tile + epilogue);
}

}  // namespace

std::optional<ConvTiling> staged_conv_tiling(const Contraction& op, const Hardware& hardware) {
  const Halo halo{{in_halves(op), op.result == Role::input}};
  // The tiles that fit beside a wide filter of floats are too small.
  if (!is_half(factor_type(op.precision)) && halo.vectors() > 16) return std::nullopt;
  if (!worth_staging(op, halo) || (halo.problem.phases > 1 && halo.vectors() % 2 == 1)) return std::nullopt;
  std::optional<ConvTiling> best;
  std::int64_t least = does_not_fit;
  for (const auto& [m, n] : {std::pair(2, 8), {4, 4}, {2, 4}, {4, 2}, {2, 2}}) {
    for (const auto& [row_warps, depth_warps] : {std::pair(8, 1), {4, 1}, {4, 2}, {2, 2}}) {
      ConvTiling tiling{m, n, row_warps, depth_warps};
      const std::int64_t cycles = complete(tiling, halo, op, hardware);
      if (cycles < least) least = cycles, best = tiling;
    }
  }
  return best;
}

std::optional<WgradTiling> staged_wgrad_tiling(const Contraction& op, const Hardware& hardware) {
  const Halo halo{{op.layout, false}};
  // ldmatrix transposes only halves.
  if (!worth_staging(op, halo) || !is_half(factor_type(op.precision))) return std::nullopt;
  const std::int64_t warp_columns = divide_up(std::int64_t{halo.problem.taps} * halo.vectors(), 8);
  std::optional<WgradTiling> best;
  std::int64_t least = does_not_fit;
  for (const int m : {4, 2, 1}) {
    for (int column_warps = 1; column_warps <= std::min<std::int64_t>(warp_columns, 10); ++column_warps) {
      for (const int rows : {512, 256, 128}) {
        WgradTiling tiling{m, column_warps};
        const std::int64_t cycles = complete(tiling, halo, rows, hardware);
        if (cycles < least) least = cycles, best = tiling;
      }
    }
  }
  return best;
}

}  // namespace lamina::detail::cuda
