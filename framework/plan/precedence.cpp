#include "framework/plan/precedence.hpp"

#include <algorithm>

#include "framework/core/bytes.hpp"

namespace lamina::detail {

int Precedence::add() {
  const std::size_t node = needs_.size();
  needs_.emplace_back();
  needed_by_.emplace_back();
  ancestors_.emplace_back(node / 64 + 1).back() = std::uint64_t{1} << node % 64;
  return static_cast<int>(node);
}

void Precedence::require(int before, int after) {
  if (before == after || !needs_[after].insert(before).second) return;
  needed_by_[before].push_back(after);
  const std::vector<std::uint64_t>& inherited = ancestors_[before];
  for (std::vector<int> pending{after}; !pending.empty();) {
    const int node = pending.back();
    pending.pop_back();
    if (follows(node, before)) continue;
    std::vector<std::uint64_t>& own = ancestors_[node];
    own.resize(std::max(own.size(), inherited.size()));
    std::ranges::transform(inherited, own, own.begin(), std::bit_or{});
    pending.insert(pending.end(), needed_by_[node].begin(), needed_by_[node].end());
  }
}

bool Precedence::follows(int after, int before) const {
  const std::vector<std::uint64_t>& bits = ancestors_[after];
  return before / 64 < std::ssize(bits) && (bits[before / 64] >> before % 64 & 1) != 0;
}

std::vector<int> Precedence::levels() const {
  std::vector<int> level(needs_.size());
  std::vector<std::size_t> met(needs_.size());
  std::vector<int> ready = first_numbers(needs_.size());
  std::erase_if(ready, [&](int node) { return !needs_[node].empty(); });
  while (!ready.empty()) {
    const int node = ready.back();
    ready.pop_back();
    for (const int next : needed_by_[node]) {
      level[next] = std::max(level[next], level[node] + 1);
      if (++met[next] == needs_[next].size()) ready.push_back(next);
    }
  }
  return level;
}

}  // namespace lamina::detail
