#include "cpu/tiling.hpp"

#include <algorithm>
#include <utility>

#include "cpu/kernels/tile_ops.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

/// Divides `number`, and returns the remainder. Many processors divide 32 bits several times faster than 64.
std::int64_t split_off(std::int64_t& number, std::int64_t divisor) {
  if (divisor == 1) return 0;
  if (number < divisor) return std::exchange(number, 0);
  const std::int64_t quotient = (number | divisor) >> 32 == 0
                                    ? static_cast<std::uint32_t>(number) / static_cast<std::uint32_t>(divisor)
                                    : number / divisor;
  return std::exchange(number, quotient) - quotient * divisor;
}

}  // namespace

Tiling::Tiling(const Strides& extents) : outer_(extents.begin(), extents.end()) {
  for (; outer_.size() > 1 && inner_ * outer_.back() <= tile_capacity; outer_.pop_back())
    inner_ *= outer_.back();
  // Equal pieces, and whole vectors where a piece is all of a tile.
  const std::int64_t turns = outer_.back();
  piece_ = divide_up(turns, divide_up(turns, tile_capacity / inner_));
  if (inner_ == 1) piece_ = std::min(turns, round_up(piece_, 16));
  tile_count_ = pieces_ = divide_up(turns, piece_);
  for (int loop = 0; loop < cut(); ++loop) tile_count_ *= outer_[loop];
}

void Tiling::locate(std::int64_t first, std::int64_t end, Span& span) const {
  std::int64_t rest = first;
  const std::int64_t within = split_off(rest, inner_);
  for (int loop = cut(); loop >= 0; --loop) span.counters[loop] = split_off(rest, outer_[loop]);
  std::int64_t& turn = span.counters[cut()];
  span.first = static_cast<int>(split_off(turn, piece_) * inner_ + within);
  turn *= piece_;
  span.count =
      static_cast<int>(std::min(end - first, std::min(piece_, outer_.back() - turn) * inner_ - span.first));
}

}  // namespace lamina::detail::cpu
