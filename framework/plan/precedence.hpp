#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace lamina::detail {

/// A directed graph that stays free of cycles. Every question takes bounded time: a topological order, which
/// is kept up as edges come, confines the search for a path, and a search that runs long gives up.
class Precedence {
 public:
  int add();
  void require(int before, int after);
  /// Whether `after` is `before`, or waits for it by any path. They differ only where the search gives up.
  bool may_follow(int after, int before) const {
    return search(after, before, patience).outcome != Outcome::no_path;
  }
  bool surely_follows(int after, int before) const {
    return search(after, before, patience).outcome == Outcome::path;
  }
  const std::vector<int>& needs(int node) const { return edges_[backward][node]; }
  const std::vector<int>& needed_by(int node) const { return edges_[forward][node]; }
  /// For each node, the length of the longest path to it.
  std::vector<int> levels() const;

 private:
  enum Direction : std::uint8_t { forward, backward };
  enum class Outcome : std::uint8_t { path, no_path, gave_up };
  struct Search {
    Outcome outcome;
    /// If there is no path: the direction that had less to visit.
    Direction shorter = forward;
  };
  /// The edges that a search follows in each direction.
  static constexpr std::int64_t patience = 256;

  Search search(int after, int before, std::int64_t budget) const;
  /// Moves `node` past `rank` in this direction, and with it all that must stay beyond it.
  void push_past(int node, std::int64_t rank, Direction direction);

  std::array<std::vector<std::vector<int>>, 2> edges_;
  /// Every edge leads to a higher one. They start far apart, so that nodes can move in between.
  std::vector<std::int64_t> ranks_;
  /// For each node, twice the number of the last search that visited it, plus the direction.
  mutable std::vector<std::int64_t> visits_;
  mutable std::int64_t searches_ = 0;
  mutable std::array<std::vector<int>, 2> queues_;
};

}  // namespace lamina::detail
