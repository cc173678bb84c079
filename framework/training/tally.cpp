#include "framework/training/tally.hpp"

#include <algorithm>
#include <cmath>

#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

/// The classifying loss that was given `target` itself, else the first. Without any, integer targets are
/// taken for labels if their shape fits.
std::optional<Classification> classification_of(Value output, Value target) {
  const Trace& trace = Trace::current();
  const std::vector<Classification>& noted = trace.loss.classifications;
  for (const Classification& compared : noted) {
    if (trace.id(compared.target) == trace.id(target)) return compared;
  }
  if (!noted.empty()) return noted[0];
  if (is_real(target.dtype()) || output.shape().rank() < 2) return std::nullopt;
  for (const int axis : {1, -1}) {
    if (output.shape().erased(axis) == target.shape()) return Classification{output, target, axis};
  }
  return std::nullopt;
}

Value hits_of(const Classification& compared) {
  const auto& [scores, target, axis, threshold, counted, denominator] = compared;
  if (!axis) return (scores > threshold) == (target > 0.5);
  const Value hits = argmax(scores, *axis) == (is_real(target.dtype()) ? argmax(target, *axis) : target);
  return counted ? hits && *counted : hits;
}

Value total_of(Value x) { return cast(sum(x), DType::f64); }

}  // namespace

void Tally::add(Value loss, Value output, Value target, std::int64_t samples) {
  const std::optional<Classification> compared = classification_of(output, target);
  const std::optional<Value> denominator = compared ? compared->denominator : std::nullopt;
  loss_.add(cast(reshape(loss, {}), DType::f64) * denominator.value_or(samples), denominator);
  if (!compared) return;
  if (!accuracy_) accuracy_ = Mean();
  const Value hits = hits_of(*compared);
  if (compared->counted) {
    accuracy_->add(total_of(hits), total_of(*compared->counted));
  } else {
    const double per_sample = static_cast<double>(hits.shape().size()) / static_cast<double>(samples);
    accuracy_->add(total_of(hits) / per_sample, std::nullopt);
  }
}

void Tally::reset() const {
  loss_.reset();
  if (accuracy_) accuracy_->reset();
}

Metrics Tally::metrics(std::int64_t samples) const {
  return {loss_.over(samples), accuracy_ ? static_cast<float>(accuracy_->over(samples)) : NAN};
}

void Tally::Mean::add(Value part, std::optional<Value> part_weight) {
  total.assign(total + part);
  if (!part_weight) return;
  if (!weight) weight.emplace(0.0);
  weight->assign(*weight + cast(*part_weight, DType::f64));
}

void Tally::Mean::reset() const {
  total.set(0);
  if (weight) weight->set(0);
}

double Tally::Mean::over(std::int64_t samples) const {
  return total.item() / (weight ? weight->item() : static_cast<double>(samples));
}

}  // namespace lamina::detail
