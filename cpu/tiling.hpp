#pragma once

#include <array>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail::cpu {

/// Cuts a program's loops into tiles. A tile is the innermost loops whole, and a piece of the `cut` loop
/// around them, so each access walks every tile in the same pattern.
class Tiling {
 public:
  /// Each loop at least doubles a size, which stays below 2^48.
  using Counters = std::array<std::int64_t, 50>;
  /// Some elements of one tile.
  struct Span {
    /// Of the outer loops and the cut one, at the tile's first element.
    Counters counters;
    int first;
    int count;
  };

  /// The first loop has one turn, which leaves one to cut even if all others fit in a tile.
  explicit Tiling(const Strides& extents);

  int cut() const { return static_cast<int>(outer_.size()) - 1; }
  /// The turns of the cut loop in a full tile, and its elements.
  std::int64_t piece() const { return piece_; }
  int tile_size() const { return static_cast<int>(piece_ * inner_); }
  std::int64_t tile_count() const { return tile_count_; }
  std::int64_t tile_start(std::int64_t tile) const {
    return (tile / pieces_ * outer_.back() + tile % pieces_ * piece_) * inner_;
  }
  /// From element `first` to the end of its tile, or to `end`.
  void locate(std::int64_t first, std::int64_t end, Span& span) const;

 private:
  std::vector<std::int64_t> outer_;
  std::int64_t inner_ = 1;
  std::int64_t piece_ = 1;
  std::int64_t pieces_ = 1;
  std::int64_t tile_count_ = 1;
};

}  // namespace lamina::detail::cpu
