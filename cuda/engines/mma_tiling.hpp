#pragma once

// How the mma.sync kernels cut up a product. It follows from the shapes alone, so results repeat.

#include <optional>

#include "cuda/hardware.hpp"
#include "framework/graph/graph.hpp"

namespace lamina::detail::cuda {

/// Tiles of the source in shared memory.
struct Staging {
  int rows;
  int pixels;
  int buffers;
  std::int64_t bytes;
};

/// The parameters of `MmaConv`.
struct ConvTiling {
  int m;
  int n;
  int depth_warps = 1;
  int splits = 1;
  int row_warps = 1;
  std::int64_t row_tiles = 0;
  std::int64_t column_tiles = 0;
  /// Blocks along the rows when there should be few: each gives a partial sum, or stages the filter.
  std::int64_t row_blocks = 0;
  std::optional<Staging> staging = std::nullopt;
};
ConvTiling tile_conv(const Contraction& op, const Hardware& hardware);

/// The parameters of `MmaWgrad`.
struct WgradTiling {
  int m;
  int column_warps = 1;
  int depth_warps = 1;
  std::int64_t splits = 1;
  std::int64_t column_tiles = 0;
  std::int64_t filter_tiles = 0;
  std::optional<Staging> staging = std::nullopt;

  std::int64_t scratch_bytes() const {
    return std::int64_t{depth_warps} * 16 * m * (16 * column_warps + 1) * 16;
  }
};
WgradTiling tile_wgrad(const Contraction& op, const Hardware& hardware);

}  // namespace lamina::detail::cuda
