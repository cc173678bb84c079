#pragma once

// The seeded numbers of a gradient check, and the points that it visits.

#include <cstdint>
#include <span>
#include <vector>

namespace lamina::detail {

enum class Draw : std::uint8_t { inputs, parameters, weights, points, samples, directions, jitter };
/// The key of the `number`-th random stream for one purpose.
std::int64_t key_for(std::uint64_t seed, Draw purpose, std::uint64_t number = 0);

/// `values`, each shrunk by a random share of up to `amount`. Shrinking would leave those near zero where
/// they are, so they become about as large as `amount` instead. Signs stay.
std::vector<double> scattered(std::vector<double> values, double amount, std::int64_t key);

/// An element that can't be judged at one point is tried at the next.
inline constexpr int point_count = 4;
/// Point 0 is `start`, and the others lie around it.
std::vector<double> nearby_point(const std::vector<double>& start, int number, std::uint64_t seed);

/// The largest size among the finite `values`.
double largest_of(std::span<const double> values);

}  // namespace lamina::detail
