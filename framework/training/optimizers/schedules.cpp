#include <lamina/training/schedules.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <numbers>

#include <lamina/graph/ops.hpp>

#include "framework/training/check_range.hpp"

namespace lamina {
namespace {

using detail::check_range;
using detail::fail;

void check_steps(const char* name, std::int64_t steps) {
  if (steps < 1) fail("{}: needs at least one step, not {}", name, steps);
}

void check_milestones(const char* name, const std::vector<std::int64_t>& milestones) {
  if (!std::ranges::is_sorted(milestones) || (!milestones.empty() && milestones[0] < 0))
    fail("{}: the milestones must rise from 0 or more, but are {}", name, milestones);
}

void check_parts(const char* name, const std::vector<Schedule>& schedules) {
  if (std::ranges::any_of(schedules, std::logical_not())) fail("{}: a schedule is an empty function", name);
}

// Both go from `from` to `to` as `done` goes from 0 to 1.
Value line(double from, double to, Value done) { return from + (to - from) * done; }
Value half_cosine(double from, double to, Value done) {
  return line(to, from, (1 + cos(std::numbers::pi * done)) / 2);
}

}  // namespace

Schedule step_decay(std::int64_t period, double gamma) {
  check_steps("step_decay", period);
  check_range("step_decay: gamma", gamma);
  return [=](Value step) { return pow(gamma, floor(step / period)); };
}

Schedule multi_step_decay(const std::vector<std::int64_t>& milestones, double gamma) {
  check_milestones("multi_step_decay", milestones);
  check_range("multi_step_decay: gamma", gamma);
  return [=](Value step) {
    Value passed = 0 * step;
    for (const std::int64_t milestone : milestones) passed = passed + (step >= milestone);
    return pow(gamma, passed);
  };
}

Schedule cosine_decay(std::int64_t steps, double lowest) {
  check_steps("cosine_decay", steps);
  check_range("cosine_decay: the lowest factor", lowest);
  return [=](Value step) { return half_cosine(1, lowest, step / steps); };
}

Schedule linear_warmup(std::int64_t steps, double start) {
  check_steps("linear_warmup", steps);
  check_range("linear_warmup: the first factor", start);
  return [=](Value step) { return line(start, 1, minimum(step / steps, 1)); };
}

Schedule warmup_decay(std::int64_t steps, double warmup) {
  check_steps("warmup_decay", steps);
  check_range("warmup_decay: the warm-up share", warmup, 0, 1);
  return [=](Value step) {
    const Value done = (step + 1) / steps;
    const Value falling = maximum((1 - done) / (1 - warmup), 0);
    return warmup > 0 ? minimum(done / warmup, falling) : falling;
  };
}

Schedule one_cycle(std::int64_t steps, const OneCycleOptions& options) {
  check_steps("one_cycle", steps);
  check_range("one_cycle: the warm-up share", options.warmup, 0, 1);
  check_range("one_cycle: div_factor", options.div_factor, 1);
  const double first = 1 / options.div_factor;
  const double last = first / options.final_div_factor;
  check_range("one_cycle: the last factor, 1 / (div_factor * final_div_factor),", last);
  const double peak = options.warmup * static_cast<double>(steps) - 1;
  const auto curve = options.linear ? line : half_cosine;
  return [=](Value step) {
    const Value fallen = minimum((step - peak) / (static_cast<double>(steps - 1) - peak), 1);
    return where(step < peak, curve(first, 1, step / peak), curve(1, last, fallen));
  };
}

Schedule sequential_schedule(const std::vector<Schedule>& schedules,
                             const std::vector<std::int64_t>& milestones) {
  check_parts("sequential_schedule", schedules);
  check_milestones("sequential_schedule", milestones);
  if (schedules.size() != milestones.size() + 1) {
    fail("sequential_schedule: {} milestone(s) need {} schedule(s), not {}", milestones.size(),
         milestones.size() + 1, schedules.size());
  }
  return [=](Value step) {
    Value factor = schedules[0](step);
    for (std::size_t i = 0; i < milestones.size(); ++i)
      factor = where(step < milestones[i], factor, schedules[i + 1](step - milestones[i]));
    return factor;
  };
}

Schedule chained_schedule(const std::vector<Schedule>& schedules) {
  check_parts("chained_schedule", schedules);
  return [=](Value step) {
    Value factor = 1.0;
    for (const Schedule& schedule : schedules) factor = factor * schedule(step);
    return factor;
  };
}

}  // namespace lamina
