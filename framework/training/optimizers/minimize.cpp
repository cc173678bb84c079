// What an optimizer adds to a step. An option that isn't used adds no op and reads no variable.

#include <algorithm>
#include <cmath>

#include <lamina/plan/step.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/gradient.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/optimizers/optimizer_state.hpp"

namespace lamina::detail {
namespace {

/// For each of `count` parameters, whether it `holds`.
template <class Predicate>
Value mask_of(std::size_t count, Predicate holds) {
  std::vector<Value> runs;
  for (std::size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && holds(end) == holds(first)) ++end;
    runs.push_back(full({static_cast<std::int64_t>(end - first)}, holds(first) ? 1 : 0, DType::boolean));
  }
  return runs.size() == 1 ? runs[0] : cat(runs, 0);
}

/// `counts`, plus 1 for each parameter that has a gradient.
Value counted(Value counts, const std::vector<std::optional<Value>>& gradients) {
  return counts + mask_of(gradients.size(), [&](std::size_t i) { return gradients[i].has_value(); });
}

/// torch.nn.utils.clip_grad_norm_, but in double, which holds the square of any float.
void clip(std::vector<std::optional<Value>>& gradients, double limit) {
  std::vector<Value> sums;
  for (const std::optional<Value>& gradient : gradients) {
    if (gradient) sums.push_back(reshape(sum(square(cast(*gradient, DType::f64))), {1}));
  }
  const Value factor = minimum(limit / (sqrt(sum(cat(sums, 0))) + 1e-6), 1);
  // In two parts, as it may be too small for a float. The second is mostly 1.
  const Value most = maximum(factor, 0x1p-100);
  const Value rest = factor / most;
  for (std::optional<Value>& gradient : gradients) {
    if (gradient) gradient = *gradient * cast(most, gradient->dtype()) * cast(rest, gradient->dtype());
  }
}

Value scheduled(Value rate, const Schedule& schedule, const Variable& updates) {
  if (!schedule) return rate;
  const Value factor = schedule(updates);
  if (factor.shape().size() != 1)
    fail("a schedule must give one number, but its shape is {}", factor.shape());
  return rate * reshape(factor, {});
}

}  // namespace

VariableSet OptimizerState::minimize(Value loss, const std::optional<CallWeight>& weight) {
  const bool is_scaled = Trace::current().step.has_f16;
  const Gradients gradients = gradients_of(is_scaled ? loss_scale().scaled(loss) : loss);
  VariableSet reached;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) reached.insert(tracked_[i].weight);
  }
  const Origin origin("optimizer");
  std::optional<Value> due;
  if (window_ && parameters_ > 0) due = window_->calls + 1 >= options_.accumulate;
  advance(gradients, due, weight.value_or(CallWeight{1}), is_scaled);
  return reached;
}

void OptimizerState::apply_leftovers(Device device) {
  if (!window_ || window_->calls.item() == 0) return;
  const auto apply = [&] {
    const Origin origin("optimizer");
    advance(Gradients(parameters_), full({}, 1, DType::boolean), {0}, loss_scale_.has_value());
  };
  Step(apply, {.device = device, .distributed = false})();
}

void OptimizerState::advance(Gradients gradients, std::optional<Value> due, const CallWeight& weight,
                             bool is_scaled) {
  make_missing_state();
  std::optional<Value> is_clean, chosen;
  if (is_scaled) is_clean = loss_scale().unscale(gradients, due);
  if (due) chosen = accumulate(gradients, *due, weight);
  if (is_clean) chosen = chosen.value_or(counted(full({}, 0, DType::f64), gradients)) * *is_clean;
  if (std::ranges::any_of(gradients, &std::optional<Value>::has_value)) {
    if (options_.clip_norm) clip(gradients, *options_.clip_norm);
    update(gradients, chosen);
  }
  if (options_.average_decay) average(due);
  updates_.assign(updates_ + due.value_or(1));
}

OptimizerState::Gradients OptimizerState::gradients_of(Value loss) const {
  // The loss may have read a weight both before and after an earlier update in this step.
  std::vector<Value> versions;
  std::vector<std::size_t> owners;
  for (std::size_t owner = 0; owner < parameters_; ++owner) {
    for (const Value version : Trace::current().versions(tracked_[owner].weight)) versions.push_back(version);
    owners.resize(versions.size(), owner);
  }
  const Gradients parts = backpropagate(loss, versions);
  Gradients totals(parameters_);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Value>& part = parts[i];
    std::optional<Value>& total = totals[owners[i]];
    if (part) total = total ? *total + *part : *part;
  }
  return totals;
}

// Other steps may have given gradients to other parameters, so all but the frozen ones take part.
Value OptimizerState::accumulate(Gradients& gradients, Value due, const CallWeight& weight) const {
  const Value pending = counted(window_->gradients, gradients);
  const Value closing =
      due && mask_of(gradients.size(), [&](std::size_t i) { return !is_frozen(tracked_[i].weight); });
  const Value share = weight.sums ? 1 : weight.share;
  const Value all_shares = weight.sums ? 1 : window_->weight + share;
  const Value divisor = where(all_shares > 0, all_shares, 1);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Tracked& tracked = tracked_[i];
    if (is_frozen(tracked.weight)) continue;
    const Variable& kept = *tracked.kept[groups_[tracked.group].rule.moments.size()].variable;
    const Value total = gradients[i] ? kept + *gradients[i] * cast(share, kept.dtype()) : Value(kept);
    kept.assign(where(due, 0, total));
    gradients[i] = total / cast(divisor, kept.dtype());
  }
  window_->calls.assign(where(due, 0, window_->calls + 1));
  window_->weight.assign(where(due, 0, all_shares));
  window_->gradients.assign(where(closing, 0, pending));
  return cast(closing && pending > 0, DType::f64);
}

void OptimizerState::update(const Gradients& gradients, std::optional<Value> chosen) const {
  const Value counts = chosen ? counts_ + *chosen : counted(counts_, gradients);
  counts_.assign(counts);
  std::vector<std::map<int, Value>> factors(groups_.size());
  std::vector<Value> rates;
  rates.reserve(groups_.size());
  for (const Group& group : groups_) rates.push_back(scheduled(group.rate, group.rule.schedule, updates_));

  for (std::int64_t i = 0; i < std::ssize(gradients); ++i) {
    if (!gradients[i]) continue;
    const Tracked& trained = tracked_[i];
    const Rule& rule = groups_[trained.group].rule;
    std::vector<Variable> moments;
    while (moments.size() < rule.moments.size()) moments.push_back(*trained.kept[moments.size()].variable);
    Update update{moments,
                  i,
                  trained.path,
                  trained.weight,
                  *gradients[i],
                  rates[trained.group],
                  counts,
                  std::nullopt,
                  factors[trained.group]};
    if (chosen) update.due = update.own(*chosen);
    Value weight = trained.weight;
    if (rule.weight_decay != 0 && rule.decoupled) {
      weight = weight * (1 - update.rate * rule.weight_decay);
    } else if (rule.weight_decay != 0) {
      update.gradient = update.gradient + rule.weight_decay * weight;
    }
    update.keep(trained.weight, weight - rule.change(update));
  }
}

// Like torch.optim.swa_utils.AveragedModel, it starts as a copy at the first update.
void OptimizerState::average(std::optional<Value> due) const {
  const Value first = updates_ == 0;
  for (const Tracked& tracked : tracked_) {
    const Value weight = tracked.weight;
    if (!tracked.has_state()) continue;
    const Variable& kept = *tracked.kept.back().variable;
    // State may be infinite, as a mask is.
    const Value next = where(first || abs(Value(kept)) == HUGE_VAL, weight,
                             kept + (1 - *options_.average_decay) * (weight - kept));
    kept.assign(due ? where(*due, next, kept) : next);
  }
}

}  // namespace lamina::detail
