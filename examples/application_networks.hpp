#pragma once

// The networks of the examples for control, physics, segmentation and neural fields.

#include <lamina/lamina.hpp>

#include <numbers>

namespace networks {

using namespace lamina;

namespace ppo {
constexpr auto network(int outputs) { return input(4) | repeat(2, linear(64) | tanh()) | linear(outputs); }
}  // namespace ppo

namespace pinn {
/// The start and the two ends hold whatever the network gives, so the loss needs no terms for them.
inline Value solution(Scope& self, Value x, Value t) {
  const Value free =
      self.apply("network", repeat(4, linear(32) | tanh()) | linear(1), cat({4 * x, 2 * t - 1}, 1));
  return t * (1 - square(x)) * free - sin(std::numbers::pi * x);
}
}  // namespace pinn

namespace segment {
constexpr auto convolved(std::int64_t width) {
  return conv2d(width, 3, {.padding = 1, .bias = false}) | batch_norm() | relu();
}

/// One level, with all those below it. It takes any size.
inline Value level(Scope& self, Value x, std::int64_t width, int below) {
  const Value skipped = self.apply("down", repeat(below > 0 ? 1 : 2, convolved(width)), x);
  if (below == 0) return skipped;
  const auto inner = [=](Scope& own, Value halved) { return level(own, halved, 2 * width, below - 1); };
  Value doubled = self.apply(
      "inner", max_pool2d(2, {.ceil_mode = true}) | inner | conv2d(width, 1) | upsample(2), skipped);
  for (const int axis : {2, 3}) doubled = slice(doubled, axis, 0, skipped.shape()[axis]);
  return self.apply("up", convolved(width), cat({skipped, doubled}, 1));
}

inline auto unet(std::int64_t width, std::int64_t classes) {
  const auto levels = [=](Scope& self, Value x) { return level(self, x, width, 3); };
  return input(3, 32, 32) | scale_pixels({}) | levels | conv2d(classes, 1);
}
}  // namespace segment

namespace field {
constexpr int levels = 16, entries = 1 << 15, features = 2;

/// Features [points, levels * features] of `points` [points, 2] from 0 to 1. Each level has 1.5 times the
/// last one's cells, and blends the entries of a cell's four corners.
inline Value hash_grid(Scope& self, Value points) {
  const Value table =
      self.parameter("table", {std::int64_t{levels} * entries, features}, uniform(-1e-4, 1e-4));
  // The axes are [points, levels, corners].
  const Value level = reshape(arange(levels), {levels, 1}), corner = arange(4);
  const Value cells = cast(floor(16 * pow(1.5, cast(level, DType::f64)) + 0.01), points.dtype());
  Value hash = 0, weight = 1;
  for (const int axis : {0, 1}) {
    const Value place = unsqueeze(slice(points, 1, axis, axis + 1), 2) * cells, further = corner >> axis & 1;
    // Only the low bits of the usual prime, 2654435761, reach the table.
    hash = hash ^ (cast(floor(place), DType::i32) + further) * (axis == 0 ? 1 : 31'153);
    weight = weight * where(further, place - floor(place), 1 - (place - floor(place)));
  }
  const Value found = index_select(table, 0, reshape(level * entries + (hash & (entries - 1)), {-1}));
  return reshape(sum(reshape(found, {-1, levels, 4, features}) * unsqueeze(weight, 3), 2),
                 {points.shape()[0], -1});
}

constexpr auto network = input(2) | as_layer(&hash_grid) | repeat(2, linear(64, {.bias = false}) | relu()) |
                         linear(3, {.bias = false});
}  // namespace field

}  // namespace networks
