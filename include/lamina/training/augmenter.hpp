#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <lamina/graph/value.hpp>
#include <lamina/graph/variable.hpp>

namespace lamina {

/// Random numbers for the samples of one batch. Every call gives new ones. A sample's depend only on the
/// seed and on how many samples came before it, so the batch size doesn't change them.
class SampleRandom {
 public:
  /// Floats [samples, shape...] from 0 up to, not including, 1.
  Value uniform(const Shape& shape);
  /// Ints [samples, shape...] from `low` up to, not including, `high`: at most 2^24 different ones.
  Value integers(const Shape& shape, int low, int high);

 private:
  friend class Augmenter;
  SampleRandom(Value seed, Value positions) : seed_(seed), positions_(positions) {}

  Value seed_;
  Value positions_;
  std::int64_t draws_ = 0;
};

/// Changes the fields of a training batch, the target last, with ops. <lamina/data/augment.hpp> has some.
using Augmentation = std::function<void(std::vector<Value>& fields, SampleRandom& random)>;

/// Applies augmentations in a step of your own, as `fit` does in its step.
class Augmenter {
 public:
  /// `seed` fixes their random choices.
  explicit Augmenter(std::vector<Augmentation> augmentations, std::uint64_t seed = 0);

  /// Inside a step: the fields of the next batch, after each augmentation in turn.
  std::vector<Value> operator()(std::vector<Value> fields) const;

 private:
  friend class Checkpoint;
  std::vector<Augmentation> augmentations_;
  Variable seed_;
  Variable samples_seen_;
};

}  // namespace lamina
