#pragma once

// How the mma.sync kernels cut up a product. As a GEMM, a convolution has a row for each target pixel, a
// column for each target channel, and a depth of taps times source channels. A weight gradient has a row for
// each filter, a column for each tap and channel, and a depth of pixels. Warps of a block that split the
// depth add their sums in shared memory, and blocks that do (split-K) leave partial results for the plan to
// add.

#include <optional>

#include "cuda/hardware.hpp"
#include "framework/graph/graph.hpp"

namespace lamina::detail::cuda {

/// A mainloop that copies `pixels` of the source to shared memory for every `rows` target pixels.
struct Staging {
  int rows;
  int pixels;
  int buffers;
  std::int64_t bytes;
};

/// The parameters of `MmaConv`. A warp's tile is 16 `m` rows by 8 `n` columns.
struct ConvTiling {
  int m;
  int n;
  int row_warps = 1;
  int depth_warps = 1;
  int splits = 1;
  /// Tiles of whole blocks.
  std::int64_t row_tiles = 0;
  std::int64_t column_tiles = 0;
  /// Blocks along the rows when there should be few: each gives a partial sum, or stages the filter.
  std::int64_t row_blocks = 0;
  std::optional<Staging> staging = std::nullopt;

  int warps() const { return row_warps * depth_warps; }
  int block_rows() const { return 16 * m * row_warps; }
};

/// The parameters of `MmaWgrad`. A warp's tile is 16 `m` filters by 64 columns.
struct WgradTiling {
  int m;
  int column_warps = 1;
  int depth_warps = 1;
  std::int64_t splits = 1;
  std::int64_t column_tiles = 0;
  std::int64_t filter_tiles = 0;
  std::optional<Staging> staging = std::nullopt;

  int warps() const { return column_warps * depth_warps; }
  /// Where the warps' sums meet.
  std::int64_t scratch_bytes() const {
    return std::int64_t{depth_warps} * 16 * m * (16 * column_warps + 1) * 16;
  }
};

/// For the mainloops that load fragments straight from global memory. These fit any product.
ConvTiling direct_conv_tiling(const Contraction& op, const Hardware& hardware);
WgradTiling direct_wgrad_tiling(const Contraction& op, const Hardware& hardware);
/// For the staged mainloops, where they pay and fit in shared memory.
std::optional<ConvTiling> staged_conv_tiling(const Contraction& op, const Hardware& hardware);
std::optional<WgradTiling> staged_wgrad_tiling(const Contraction& op, const Hardware& hardware);

}  // namespace lamina::detail::cuda
