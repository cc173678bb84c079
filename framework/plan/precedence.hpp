#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace lamina::detail {

/// A directed graph that stays free of cycles.
class Precedence {
 public:
  int add();
  void require(int before, int after);
  /// Whether `after` is `before`, or waits for it by any path.
  bool follows(int after, int before) const;
  const std::set<int>& needs(int node) const { return needs_[node]; }
  /// For each node, the length of the longest path to it.
  std::vector<int> levels() const;

 private:
  std::vector<std::set<int>> needs_;
  std::vector<std::vector<int>> needed_by_;
  /// For each node, a bit for itself and for all that it follows.
  std::vector<std::vector<std::uint64_t>> ancestors_;
};

}  // namespace lamina::detail
