#include "cuda/engines/mma_tiling.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "cuda/kernels/halo.cuh"
#include "framework/core/bytes.hpp"
#include "framework/plan/plan.hpp"

namespace lamina::detail::cuda {
namespace {

/// What a multiprocessor gets from the second-level cache in one clock cycle.
constexpr std::int64_t bytes_per_cycle = 40;

int tiles_for(std::int64_t size, int tile, int least, int most) {
  return std::clamp(static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(divide_up(size, tile)))), least,
                    most);
}

/// Large tiles load the least. While too few warps result, the sum is shared and the tiles shrink.
ConvTiling direct_gather(const Contraction& op, const Hardware& hardware) {
  const ConvProblem problem(op.layout, op.result == Role::input);
  const std::int64_t steps = divide_up(std::int64_t{problem.taps} * problem.source_channels, 32);
  const int n = tiles_for(problem.target_channels, 8, 2, 8);
  ConvTiling tiling{tiles_for(problem.rows, 16, 1, n == 8 ? 2 : 4), n};
  const auto warps = [&] {
    return divide_up(problem.rows, 16 * tiling.m) * problem.phases *
           divide_up(problem.target_channels, 8 * tiling.n) * tiling.depth_warps * tiling.splits;
  };
  while (warps() < 7 * hardware.multiprocessors) {
    const std::int64_t own_steps = divide_up(steps, tiling.depth_warps * tiling.splits);
    if (tiling.m > 2) {
      tiling.m /= 2;
    } else if (tiling.depth_warps < 8 && own_steps > 2) {
      tiling.depth_warps *= 2;
    } else if (tiling.n > 4) {
      tiling.n /= 2;
    } else if (own_steps > (tiling.splits == 1 ? 16 : 6) && tiling.splits < 16) {
      tiling.splits *= 2;
    } else if (tiling.m > 1 || tiling.n > 2) {
      (tiling.m > 1 ? tiling.m : tiling.n) /= 2;
    } else {
      break;
    }
  }
  tiling.row_warps = std::max(1, 4 / tiling.depth_warps);
  tiling.row_tiles = divide_up(problem.rows, 16 * tiling.m * tiling.row_warps) * problem.phases;
  tiling.column_tiles = divide_up(problem.target_channels, 8 * tiling.n);
  const std::int64_t resident = divide_up(4 * hardware.multiprocessors, tiling.column_tiles);
  tiling.row_blocks = divide_up(tiling.row_tiles, divide_up(tiling.row_tiles, resident));
  return tiling;
}

WgradTiling direct_filter(const Contraction& op, const Hardware& hardware) {
  const ConvProblem problem(op.layout, false);
  const std::int64_t steps = divide_up(problem.rows, 16);
  const std::int64_t strips = divide_up(std::int64_t{problem.taps} * problem.source_channels, 64);
  const int filters = problem.target_channels;
  WgradTiling tiling{tiles_for(filters, 16, 1, 4)};
  const auto tiles = [&] { return divide_up(filters, 16 * tiling.m) * strips; };
  // A warp should have a few steps for each sum that it hands on.
  while (tiling.m > 1 && tiles() * divide_up(steps, 4 * tiling.m) < 4 * hardware.multiprocessors)
    tiling.m /= 2;
  // Warps side by side share their rows through the cache, but each block then has more partial sums.
  if (steps > 64) {
    for (const int warps : {2, 3, 5}) {
      if (strips % warps == 0) tiling.column_warps = warps;
    }
  }
  const int most_warps = tiling.m == 4 ? 6 : 12;
  tiling.depth_warps = static_cast<int>(
      std::clamp<std::int64_t>(steps / 2, 1, std::min(8, std::max(1, most_warps / tiling.column_warps))));
  while (tiling.depth_warps > 1 && tiling.scratch_bytes() > hardware.shared_bytes) --tiling.depth_warps;
  tiling.column_tiles = strips / tiling.column_warps;
  tiling.filter_tiles = divide_up(filters, 16 * tiling.m);
  const std::int64_t blocks = tiling.column_tiles * tiling.filter_tiles;
  const std::int64_t most_splits = std::max<std::int64_t>(1, steps / (4 * tiling.depth_warps));
  const int resident = tiling.column_warps * tiling.depth_warps <= 4 ? 2 : 1;
  tiling.splits = std::clamp<std::int64_t>(resident * hardware.multiprocessors / blocks, 1, most_splits);
  return tiling;
}

/// Staging pays where taps share pixels, and there are rows enough to fill the device.
bool worth_staging(const Contraction& op, const Halo& halo) {
  const ConvProblem& problem = halo.problem;
  const double numbered = static_cast<double>(op.layout.batch) * Halo::extent(problem.depth) *
                          Halo::extent(problem.height) * Halo::extent(problem.width);
  return problem.rows * std::int64_t{problem.phases} >= 4096 &&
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

/// The staged tiling that takes the busiest multiprocessor the fewest clock cycles, if any fits.
std::optional<ConvTiling> staged_gather(const Halo& halo, int filter_taps, const Hardware& hardware) {
  const ConvProblem& problem = halo.problem;
  const std::int64_t terms = round_up(std::int64_t{filter_taps} * halo.vectors(), 2);
  std::optional<ConvTiling> best;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const auto& [m, n] : {std::pair(2, 8), {4, 4}, {2, 4}, {4, 2}, {2, 2}}) {
    for (const auto& [row_warps, depth_warps] : {std::pair(8, 1), {4, 1}, {4, 2}, {2, 2}}) {
      const int warps = row_warps * depth_warps;
      const int rows = 16 * m * row_warps;
      const int pixels = most_pixels(halo, rows);
      const std::int64_t tile_bytes = std::int64_t{pixels} * halo.pitch();
      const std::int64_t filter_bytes =
          problem.width.backward ? 128 * terms * (n + 1) : 128 * (terms + 1) * n;
      const std::int64_t scratch_bytes = (depth_warps > 1 ? 512 * m : 32 * most_members) * n * warps;
      const std::int64_t row_tiles = divide_up(problem.rows, rows) * problem.phases;
      const std::int64_t column_tiles = divide_up(problem.target_channels, 8 * n);
      const std::int64_t turns = divide_up(row_tiles * column_tiles, hardware.multiprocessors);
      // Registers allow some 16 warps. One buffer will do if all tiles are resident at once.
      const auto resident = [&](int buffers) {
        const std::int64_t bytes =
            filter_bytes + buffers * tile_bytes + (depth_warps > 1 ? scratch_bytes : 2048) + 1024;
        return std::min<std::int64_t>((m * n > 8 ? 8 : 16) / warps, hardware.shared_bytes / bytes);
      };
      const int buffers = resident(1) >= turns ? 1 : 2;
      const std::int64_t blocks = std::min(turns, resident(buffers));
      if (blocks == 0 || filter_bytes + buffers * tile_bytes + scratch_bytes > hardware.shared_bytes)
        continue;

      const std::int64_t multiply =
          row_warps * terms / 2 / problem.phases * std::max(4 * m + 2 * n, 2 * m * n);
      const std::int64_t per_tile = multiply * (blocks * warps < 8 ? 3 : 2) / 2 +
                                    tile_bytes / bytes_per_cycle + rows * n * depth_warps / 2;
      const std::int64_t cycles = turns * per_tile + blocks * filter_bytes / bytes_per_cycle;
      if (cycles >= least) continue;
      least = cycles;
      const std::int64_t room = std::max<std::int64_t>(1, blocks * hardware.multiprocessors / column_tiles);
      best = {m,
              n,
              depth_warps,
              1,
              row_warps,
              row_tiles,
              column_tiles,
              buffers == 1 ? row_tiles : std::min(row_tiles, room),
              Staging{rows, pixels, buffers, filter_bytes + buffers * tile_bytes}};
    }
  }
  return best;
}

/// Likewise for the weight gradient, where partial sums cost too.
std::optional<WgradTiling> staged_filter(const Halo& halo, const Hardware& hardware) {
  const ConvProblem& problem = halo.problem;
  const std::int64_t strips = divide_up(std::int64_t{problem.taps} * halo.vectors(), 8);
  std::optional<WgradTiling> best;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (const int m : {4, 2, 1}) {
    for (int column_warps = 1; column_warps <= std::min<std::int64_t>(strips, 10); ++column_warps) {
      for (const int rows : {512, 256, 128}) {
        const int depth_warps = static_cast<int>(
            std::bit_floor(static_cast<unsigned>(std::min(8, (m == 4 ? 10 : 12) / column_warps))));
        WgradTiling tiling{m,
                           column_warps,
                           depth_warps,
                           1,
                           divide_up(strips, column_warps),
                           divide_up(problem.target_channels, 16 * m)};
        const std::int64_t blocks = tiling.column_tiles * tiling.filter_tiles;
        const std::int64_t tiles = divide_up(problem.rows, rows);
        const std::int64_t turns =
            divide_up(tiles, std::max<std::int64_t>(1, hardware.multiprocessors / blocks));
        tiling.splits = divide_up(tiles, turns);
        const int pixels = most_pixels(halo, rows);
        const int buffers = turns > 1 ? 2 : 1;
        const std::int64_t tile_bytes = std::int64_t{pixels} * halo.pitch() + rows * (2 * m + 1) * 16;
        if (std::max(buffers * tile_bytes, tiling.scratch_bytes()) > hardware.shared_bytes) continue;

        const std::int64_t multiply =
            rows / 16 * round_up(column_warps * depth_warps, 4) / depth_warps * std::max(4 * m + 20, 16 * m);
        const std::int64_t copy = tile_bytes / bytes_per_cycle;
        const std::int64_t sums =
            tiling.scratch_bytes() / 48 + 3 * tiling.scratch_bytes() / depth_warps / bytes_per_cycle;
        const std::int64_t cycles = divide_up(blocks, hardware.multiprocessors) *
                                    (copy + turns * (std::max(multiply, copy) + copy / 2 + 200) + sums);
        tiling.staging = {rows, pixels, buffers, buffers * tile_bytes};
        if (cycles < least) least = cycles, best = tiling;
      }
    }
  }
  return best;
}

}  // namespace

ConvTiling tile_conv(const Contraction& op, const Hardware& hardware) {
  const Halo halo{{op.layout, op.result == Role::input}};
  const bool stages = worth_staging(op, halo) && (halo.problem.phases == 1 || halo.vectors() % 2 == 0);
  const std::optional<ConvTiling> staged =
      stages ? staged_gather(halo, op.layout.taps(), hardware) : std::nullopt;
  return staged ? *staged : direct_gather(op, hardware);
}

WgradTiling tile_wgrad(const Contraction& op, const Hardware& hardware) {
  const Halo halo{{op.layout, false}};
  const std::optional<WgradTiling> staged =
      worth_staging(op, halo) ? staged_filter(halo, hardware) : std::nullopt;
  return staged ? *staged : direct_filter(op, hardware);
}

}  // namespace lamina::detail::cuda
