#include "framework/training/epoch_runner.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/feeding/ragged_source.hpp"
#include "framework/training/optimizers/optimizer_state.hpp"

namespace lamina::detail {

EpochRunner::EpochRunner(const Model& model, const Dataset& data, const Loss& loss, Optimizer* optimizer,
                         const BatchOptions& options, const StepOptions& step, Augmenter augment,
                         const std::vector<Metric>& metrics, bool drop_last)
    : batches(data, options),
      augment(std::move(augment)),
      tally(metrics),
      model_(&model),
      loss_(&loss),
      optimizer_(optimizer),
      ranks_(step.distributed ? Ranks::current.load() : nullptr),
      samples_(data.size()),
      batch_(std::min(options.batch, samples_)),
      drop_last_(drop_last),
      full_([this] { trace(batches.next(batch_)); }, step),
      short_([this] { trace(batches.next(samples_ % batch_)); }, step) {
  share_arena(full_, short_);
  if (RaggedSource::of(data) == nullptr) return;
  if (drop_last) fail("fit: drop_last isn't for a ragged data set, whose batches come in no order of size");
  const auto given = [this](const std::vector<Value>& fields) {
    for (const Value field : fields) Trace::current().step.batches.push_back({field});
    Trace::current().step.wants_ranks = true;
    trace(fields);
  };
  ragged_.emplace(given, step);
}

EpochRunner::EpochRunner(const Model& model, const Dataset& data, const Loss& loss,
                         const EvaluateOptions& options)
    : EpochRunner(model, data, loss, nullptr,
                  {.batch = options.batch, .shuffle = false, .device = model.device()}, options.step,
                  Augmenter(std::vector<Augmentation>()), options.metrics, false) {}

void EpochRunner::run(std::int64_t done, std::int64_t count) {
  if (done == 0) tally.reset();
  for (std::int64_t at = 0; ragged_ && at < count; ++at) (*ragged_)(*batches.begin());
  if (ragged_) return;
  const std::int64_t full = std::min(count, samples_ / batch_ - done);
  if (full > 0) full_.repeat(full);
  if (full < count) short_();
  if (!drop_last_ || done + count < steps()) return;
  const Variable cursor = batches.state()[1].variable;
  cursor.set(scalar_tensor(cursor.to_vector<std::int64_t>()[0] + samples_ % batch_));
}

std::int64_t EpochRunner::run_briefly(std::int64_t done, std::int64_t limit) {
  const std::int64_t count = std::min({brief_steps_, limit, steps() - done});
  const auto start = std::chrono::steady_clock::now();
  run(done, count);
  model_->device().synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const double fitting = 0.1 * static_cast<double>(count) / std::max(elapsed.count(), 1e-6);
  brief_steps_ = agreed(std::clamp<std::int64_t>(std::llround(fitting), 1, 8 * brief_steps_));
  return count;
}

Metrics EpochRunner::metrics(std::int64_t done) const {
  return tally.metrics(std::min(done * batch_, samples_));
}

void EpochRunner::trace(const std::vector<Value>& fields) {
  const Mode mode = optimizer_ != nullptr ? Mode::train : Mode::eval;
  const Tally::Counted batch = tally.add(*model_, mode, *loss_, augment(fields));
  const Origin origin("loss");
  if (optimizer_ != nullptr) update(batch);
}

void EpochRunner::update(const Tally::Counted& batch) {
  // A mean weighs as much as what it divided by, counted in full batches.
  const double share = static_cast<double>(batch.target.shape()[0]) / static_cast<double>(batch_);
  CallWeight weight{share, Trace::current().step.losses_are_sums.value_or(false)};
  if (batch.compared && batch.compared->denominator) {
    const auto labels = static_cast<double>(batch.compared->target.shape().size());
    weight.share = cast(*batch.compared->denominator, DType::f64) * (share / labels);
  }
  const VariableSet reached = OptimizerState::of(*optimizer_).minimize(batch.loss, weight);
  const auto is_reached = [&](const NamedVariable& own) { return reached.contains(own.variable); };
  if (std::ranges::none_of(model_->parameters(), is_reached)) {
    fail(
        "fit: the optimizer trains none of the model's parameters: it was made for others, they are "
        "frozen, or the loss doesn't depend on them");
  }
}

}  // namespace lamina::detail
