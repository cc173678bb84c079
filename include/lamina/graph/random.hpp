#pragma once

#include <cstdint>
#include <optional>

#include <lamina/graph/variable.hpp>

namespace lamina {
namespace detail {
struct RandomState;
}

/// For `Random::categorical`. They apply in this order, as in transformers.
struct SamplingOptions {
  /// Divides the logits. With 0 the largest wins.
  double temperature = 1;
  /// Keeps only so many of the likeliest.
  std::optional<std::int64_t> top_k = std::nullopt;
  /// Keeps the fewest of the likeliest that together have this probability.
  double top_p = 1;
};

/// Draws random numbers inside a step: new ones at every call and replay, fixed by the seed, and the same
/// on every device. Copies share their sequence.
class Random {
 public:
  explicit Random(std::uint64_t seed);

  /// Floats in [0, 1).
  Value uniform(const Shape& shape) const;
  /// Floats with mean 0 and deviation 1.
  Value normal(const Shape& shape) const;
  /// 64-bit integers from `low` up to, not including, `high`.
  Value integers(const Shape& shape, std::int64_t low, std::int64_t high) const;
  /// The same with bounds that are values, and broadcast to `shape`.
  Value integers(const Shape& shape, Value low, Value high) const;
  /// Positions along the last axis of `logits`, each as likely as its softmax.
  Value categorical(Value logits) const;
  Value categorical(Value logits, const SamplingOptions& options) const;

 private:
  friend class Scope;
  friend struct detail::RandomState;
  explicit Random(Variable key) : key_(std::move(key)) {}

  Variable key_;
};

}  // namespace lamina
