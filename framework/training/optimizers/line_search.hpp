#pragma once

#include <functional>
#include <valarray>

namespace lamina::detail {

/// A point along a direction, at `length` from the start.
struct Probe {
  double length;
  double loss;
  /// The derivative along the direction.
  double slope;
  std::valarray<double> gradient;
};

/// A point that meets the strong Wolfe conditions, or else the lowest of `most` tries after the `first`
/// length, by algorithms 3.5 and 3.6 of Nocedal and Wright. It gives up on a bracket shorter than `shortest`.
Probe wolfe_search(const std::function<Probe(double length)>& probe, const Probe& start, double first,
                   int most, double shortest);

}  // namespace lamina::detail
