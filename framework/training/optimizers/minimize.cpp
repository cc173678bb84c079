// What an optimizer adds to a step. An option that isn't used adds no op and reads no variable.

#include <algorithm>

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

/// torch.nn.utils.clip_grad_norm_.
void clip(std::vector<std::optional<Value>>& gradients, double limit) {
  std::vector<Value> sums;
  for (const std::optional<Value>& gradient : gradients) {
    if (gradient) sums.push_back(reshape(sum(square(widened(*gradient))), {1}));
  }
  const Value factor = minimum(limit / (sqrt(sum(cat(sums, 0))) + 1e-6), 1);
  for (std::optional<Value>& gradient : gradients) {
    if (gradient) gradient = *gradient * cast(factor, gradient->dtype());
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

VariableSet OptimizerState::minimize(Value loss) const {
  Gradients gradients = gradients_of(loss);
  VariableSet reached;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) reached.insert(trained_[i].weight);
  }

  const Origin origin("optimizer");
  std::optional<Value> due;
  std::optional<Value> chosen;
  if (window_ && !trained_.empty()) {
    due = window_->calls + 1 >= options_.accumulate;
    window_->calls.assign(where(*due, 0, window_->calls + 1));
    chosen = accumulate(gradients, *due);
  }
  if (std::ranges::any_of(gradients, &std::optional<Value>::has_value)) {
    if (options_.clip_norm) clip(gradients, *options_.clip_norm);
    update(gradients, chosen);
  }
  if (options_.average_decay) average(due);
  updates_.assign(updates_ + due.value_or(1));
  return reached;
}

OptimizerState::Gradients OptimizerState::gradients_of(Value loss) const {
  // The loss may have read a weight both before and after an earlier update in this step.
  std::vector<Value> versions;
  std::vector<std::size_t> owners;
  for (std::size_t owner = 0; owner < trained_.size(); ++owner) {
    for (const Value version : Trace::current().versions(trained_[owner].weight)) versions.push_back(version);
    owners.resize(versions.size(), owner);
  }
  const Gradients parts = backpropagate(loss, versions);
  Gradients totals(trained_.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Value>& part = parts[i];
    std::optional<Value>& total = totals[owners[i]];
    if (part) total = total ? *total + *part : *part;
  }
  return totals;
}

// Other steps may have given gradients to other parameters, so all but the frozen ones take part.
Value OptimizerState::accumulate(Gradients& gradients, Value due) const {
  const Value pending = counted(window_->gradients, gradients);
  const Value closing =
      due && mask_of(gradients.size(), [&](std::size_t i) { return !is_frozen(trained_[i].weight); });
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (is_frozen(trained_[i].weight)) continue;
    const Variable& kept = *trained_[i].gradient_sum;
    const Value total = gradients[i] ? kept + *gradients[i] : Value(kept);
    kept.assign(where(due, 0, total));
    gradients[i] = total / options_.accumulate;
  }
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
    const Trained& trained = trained_[i];
    const Rule& rule = groups_[trained.group].rule;
    Update update{trained.moments,       i, *gradients[i], rates[trained.group], counts, std::nullopt,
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
  for (const Trained& trained : trained_) {
    const Variable& kept = *trained.average;
    const Value next =
        where(first, trained.weight, kept + (1 - *options_.average_decay) * (trained.weight - kept));
    kept.assign(due ? where(*due, next, kept) : next);
  }
}

}  // namespace lamina::detail
