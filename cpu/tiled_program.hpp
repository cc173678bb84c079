#pragma once

#include "cpu/tile_code.hpp"
#include "cpu/windows.hpp"

namespace lamina::detail::cpu {

/// The interpreter. It runs a program an instruction at a time over tiles that stay in the cache.
class TiledProgram {
 public:
  TiledProgram(const Program& program, std::span<std::byte* const> addresses);

  const Tiling& tiling() const { return code_.tiling; }
  int tiles_needed() const { return code_.tiles_needed; }
  int registers() const { return static_cast<int>(code_.tile_of.size()); }
  const std::vector<TileCode::Stream>& streams() const { return code_.streams; }

  /// One thread's memory for a program.
  struct Frame {
    Tile* tiles;
    /// Where each register's values are now.
    std::byte** values;
  };
  /// Computes what all tiles share.
  void prepare(const Frame& frame) const;
  /// Runs from element `first` to the end of its tile, or to `end`, and returns how many those were. The
  /// kernel's own values start at `given[which]` with element `given_first`.
  int run(const Frame& frame, std::int64_t first, std::int64_t end, std::byte* const* given,
          std::int64_t given_first) const;
  /// What the last `run` left for an accumulation.
  const std::byte* accumulated(const Frame& frame, std::size_t which) const {
    return frame.values[code_.accumulated[which]];
  }

 private:
  /// Meanwhile it prefetches the streams' elements that are `ahead`.
  void execute(const std::vector<Operation>& operations, std::byte** values, const Tiling::Span& span,
               Range ahead) const;

  TileCode code_;
  /// The elements of each stream that are prefetched before one computation.
  std::int64_t prefetched_each_ = 0;
};

}  // namespace lamina::detail::cpu
