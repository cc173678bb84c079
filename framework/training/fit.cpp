#include <lamina/training/fit.hpp>

#include <algorithm>
#include <chrono>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/model_state.hpp"
#include "framework/training/optimizer_state.hpp"
#include "framework/training/progress.hpp"
#include "framework/training/tally.hpp"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;
using detail::fail;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// One sweep over a data set, with or without updates.
class Sweep {
 public:
  Sweep(const Model& model, const Dataset& data, const Loss& loss, Optimizer* optimizer,
        const BatchOptions& options, const StepOptions& step,
        Augmenter augment = Augmenter(std::vector<Augmentation>()))
      : model_(&model),
        loss_(&loss),
        optimizer_(optimizer),
        samples_(data.size()),
        batches_(data, options),
        augment_(std::move(augment)),
        batch_(std::min(options.batch, samples_)),
        full_([this] { trace(batch_); }, step),
        short_([this] { trace(samples_ % batch_); }, step) {
    if (!loss) fail("the loss is an empty function");
  }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  Metrics run(const detail::Progress* progress = nullptr, int epoch = 0) {
    tally_.reset();
    const std::int64_t steps = samples_ / batch_;
    const bool live = progress != nullptr && progress->live();
    for (std::int64_t done = 0; done < steps;) {
      if (live) progress->show(epoch, static_cast<double>(done) / static_cast<double>(steps));
      const std::int64_t count = live ? std::min(steps_per_frame_, steps - done) : steps;
      const auto start = Clock::now();
      full_.repeat(count);
      done += count;
      if (!live) continue;
      model_->device().synchronize();
      if (count == steps_per_frame_ && seconds_since(start) < 0.05) steps_per_frame_ *= 2;
    }
    if (samples_ % batch_ != 0) short_();
    return tally_.metrics(samples_);
  }

 private:
  void trace(std::int64_t count) {
    std::vector<Value> fields = augment_(batches_.next(count));
    if (fields.size() != model_->inputs().size() + 1) {
      fail("the data set needs the model's {} input(s) and a target, but has {} field(s)",
           model_->inputs().size(), fields.size());
    }
    const Value target = fields.back();
    fields.pop_back();
    const std::vector<Value> outputs =
        model_->outputs(fields, optimizer_ != nullptr ? Mode::train : Mode::eval);
    if (outputs.size() != 1) fail("fit and evaluate need a model with one output, not {}", outputs.size());

    const detail::Origin origin("loss");
    detail::Trace::current().loss = {};  // a loss inside the model says nothing about the target
    const Value loss = (*loss_)(outputs[0], target);
    if (loss.shape().size() != 1) fail("the loss must have one element, but its shape is {}", loss.shape());
    if (optimizer_ != nullptr) update(loss);
    tally_.add(loss, outputs[0], target, count);
  }

  void update(Value loss) {
    const std::vector<Variable> reached = detail::OptimizerState::of(*optimizer_).minimize(loss);
    const auto is_reached = [&](const NamedVariable& own) {
      return std::ranges::count(reached, own.variable) > 0;
    };
    if (std::ranges::none_of(model_->parameters(), is_reached)) {
      fail(
          "fit: the optimizer trains none of the model's parameters: it was made for others, they are "
          "frozen, or the loss doesn't depend on them");
    }
  }

  const Model* model_;
  const Loss* loss_;
  Optimizer* optimizer_;
  std::int64_t samples_;
  Batches batches_;
  Augmenter augment_;
  std::int64_t batch_;
  detail::Tally tally_;
  std::int64_t steps_per_frame_ = 1;
  Step full_;
  Step short_;
};

BatchOptions in_order(const Model& model, std::int64_t batch) {
  return {.batch = batch, .shuffle = false, .device = model.device()};
}

}  // namespace

std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, const UpdateRule& rule,
                       const FitOptions& options) {
  Optimizer optimizer(rule, model);
  return fit(model, data, loss, optimizer, options);
}

std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, Optimizer& optimizer,
                       const FitOptions& options) {
  if (options.epochs < 0) fail("fit: the number of epochs can't be negative, but is {}", options.epochs);
  std::optional<Sweep> validation;
  const auto validate = [&] {
    if (!options.validate_average) return validation->run();
    Metrics metrics;
    optimizer.with_average([&] { metrics = validation->run(); });
    return metrics;
  };
  if (options.validation) {
    // Only a whole pass shows that every label is in range.
    try {
      validation.emplace(model, *options.validation, loss, nullptr, in_order(model, options.batch),
                         options.step);
      validate();
    } catch (const Error& error) {
      fail("fit, checking the validation set: {}", error.what());
    }
  }
  const detail::ModelState& state = detail::ModelState::of(model);
  const std::uint64_t order_seed = options.shuffle ? state.draw_seed() : 0;
  const std::uint64_t augment_seed = options.augment.empty() ? 0 : state.draw_seed();
  Sweep training(model, data, loss, &optimizer, {options.batch, options.shuffle, order_seed, model.device()},
                 options.step, Augmenter(options.augment, augment_seed));

  const detail::Progress progress(options.epochs, options.progress);
  std::vector<Epoch> history(options.epochs);
  for (int index = 0; index < options.epochs; ++index) {
    Epoch& epoch = history[index];
    const auto start = Clock::now();
    epoch.train = training.run(&progress, index);
    epoch.seconds = seconds_since(start);
    if (validation) epoch.validation = validate();
    progress.finish(index, epoch);
  }
  return history;
}

Metrics evaluate(const Model& model, const Dataset& data, const Loss& loss, const EvaluateOptions& options) {
  return Sweep(model, data, loss, nullptr, in_order(model, options.batch), options.step).run();
}

}  // namespace lamina
