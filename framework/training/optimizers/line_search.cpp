#include "framework/training/optimizers/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lamina::detail {
namespace {

/// The minimum of the cubic through both, from `least` to `most`, or else the middle of those.
double cubic_minimum(const Probe& a, const Probe& b, double least, double most) {
  if (b.length < a.length) return cubic_minimum(b, a, least, most);
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double found =
      b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root));
  return std::isnan(found) ? (least + most) / 2 : std::clamp(found, least, most);
}

}  // namespace

Probe wolfe_search(const std::function<Probe(double)>& probe, const Probe& start, double first, int most,
                   double shortest) {
  // A NaN counts as too high.
  const auto falls = [&](const Probe& at) { return at.loss <= start.loss + 1e-4 * at.length * start.slope; };
  const auto is_flat = [&](const Probe& at) { return std::abs(at.slope) <= -0.9 * start.slope; };

  Probe low = start, high = probe(first);
  int tries = 0;
  for (; tries < most && falls(high) && (tries <= 1 || high.loss < low.loss); ++tries) {
    if (is_flat(high)) return high;
    if (high.slope >= 0) break;
    const double further =
        cubic_minimum(low, high, high.length + 0.01 * (high.length - low.length), 10 * high.length);
    low = std::exchange(high, probe(further));
  }
  if (high.loss < low.loss) std::swap(low, high);

  for (bool was_near_end = false; tries < most && std::abs(high.length - low.length) >= shortest; ++tries) {
    const double left = std::min(low.length, high.length), right = std::max(low.length, high.length);
    const double margin = 0.1 * (right - left);
    double length = cubic_minimum(low, high, left, right);
    // A second try near an end is moved inside, so that the bracket shrinks.
    const bool is_near_end = std::min(right - length, length - left) < margin;
    const bool moves = is_near_end && (was_near_end || length <= left || length >= right);
    if (moves) length = std::clamp(length, left + margin, right - margin);
    was_near_end = is_near_end && !moves;

    Probe next = probe(length);
    if (!falls(next) || next.loss >= low.loss) {
      high = std::move(next);
      if (high.loss < low.loss) std::swap(low, high);
      continue;
    }
    if (is_flat(next)) return next;
    if (next.slope * (high.length - low.length) >= 0) high = low;
    low = std::move(next);
  }
  return low;
}

}  // namespace lamina::detail
