#pragma once

// Schedules count updates, not epochs, and run on the device.

#include <cstdint>
#include <functional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina {

/// The factor on the learning rate, given the number of updates made so far as a double.
using Schedule = std::function<Value(Value step)>;

/// StepLR: shrinks by `gamma` after every `period` updates. A period of 1 is ExponentialLR.
Schedule step_decay(std::int64_t period, double gamma = 0.1);
/// MultiStepLR: shrinks by `gamma` at each of the rising `milestones`.
Schedule multi_step_decay(const std::vector<std::int64_t>& milestones, double gamma = 0.1);
/// CosineAnnealingLR: falls from 1 to `lowest` in `steps` updates. Past them, it rises again.
Schedule cosine_decay(std::int64_t steps, double lowest = 0);
/// LinearLR: rises from `start` to 1 in `steps` updates, and stays there.
Schedule linear_warmup(std::int64_t steps, double start = 1.0 / 3);
/// Rises linearly to 1 over the first `warmup` share of `steps` updates, then falls linearly to 0.
Schedule warmup_decay(std::int64_t steps, double warmup = 0.2);

/// For `one_cycle`.
struct OneCycleOptions {
  /// The share of the updates that rise.
  double warmup = 0.3;
  /// The peak over the first factor.
  double div_factor = 25;
  /// The first factor over the last.
  double final_div_factor = 1e4;
  /// Straight lines instead of half cosines.
  bool linear = false;
};

/// OneCycleLR without its cycle of the momentum. The rule's rate is the peak, and the last factor stays.
Schedule one_cycle(std::int64_t steps, const OneCycleOptions& options = {});

/// SequentialLR: at each of the rising `milestones`, the next schedule takes over and counts from 0.
Schedule sequential_schedule(const std::vector<Schedule>& schedules,
                             const std::vector<std::int64_t>& milestones);
/// ChainedScheduler: the product of all the factors.
Schedule chained_schedule(const std::vector<Schedule>& schedules);

}  // namespace lamina
