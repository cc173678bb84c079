#include "framework/training/check/points.hpp"

#include <algorithm>
#include <cmath>

#include "framework/graph/stencils.hpp"

namespace lamina::detail {

std::int64_t key_for(std::uint64_t seed, Draw purpose, std::uint64_t number) {
  return fn::mix(fn::mix(static_cast<std::int64_t>(seed), static_cast<int>(purpose) + 1),
                 static_cast<std::int64_t>(number));
}

std::vector<double> scattered(std::vector<double> values, double amount, std::int64_t key) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    double& x = values[i];
    const double fresh = amount * random_weight(key, i);
    if (std::abs(x) >= 1e-4) {
      x *= 1 - amount * fn::uniform(key, i);
    } else {
      x = x == 0 ? fresh : std::copysign(fresh, x);
    }
  }
  return values;
}

std::vector<double> nearby_point(const std::vector<double>& start, int number, std::uint64_t seed) {
  if (number == 0) return start;
  // A long move gets clear of kinks, and a short one is likelier to stay where the function is defined.
  return scattered(start, number == 2 ? 0.01 : 0.25, key_for(seed, Draw::points, number));
}

double largest_of(std::span<const double> values) {
  double largest = 0;
  for (const double x : values) {
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  return largest;
}

}  // namespace lamina::detail
