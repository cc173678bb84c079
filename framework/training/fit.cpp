#include <lamina/training/fit.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "framework/files/file.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"
#include "framework/training/epoch_runner.hpp"
#include "framework/training/metrics/history.hpp"
#include "framework/training/model_state.hpp"
#include "framework/training/optimizers/optimizer_state.hpp"
#include "framework/training/progress.hpp"

namespace lamina {
namespace {

using Clock = std::chrono::steady_clock;
using detail::EpochRunner;
using detail::fail;

void check(const FitOptions& options) {
  if (options.epochs < 0) fail("fit: the number of epochs can't be negative, but is {}", options.epochs);
  if (options.checkpoint.every < 0 || (options.checkpoint.every > 0 && options.checkpoint.path.empty()))
    fail("fit: a checkpoint every {} steps needs a positive number and a path", options.checkpoint.every);
  for (const FitCallback& callback : options.callbacks) {
    if (callback.every < 1) fail("fit: a callback's `every` must be at least 1, not {}", callback.every);
  }
}

/// One call of `fit`. Between any two steps, it can be saved and stopped.
class Fitting {
 public:
  Fitting(Model& model, Optimizer& optimizer, const FitOptions& options)
      : model_(&model),
        optimizer_(&optimizer),
        options_(&options),
        progress_(options.epochs, options.progress) {}

  void prepare(const Dataset& data, const Loss& loss) {
    StepOptions step = options_->step;
    step.find_nan = step.find_nan || step.plain;
    if (options_->validation) {
      // Only a whole pass shows that every label is in range.
      try {
        validation_.emplace(*model_, *options_->validation, loss,
                            EvaluateOptions{options_->batch, step, options_->metrics});
        validate();
      } catch (const Error& error) {
        fail("fit, checking the validation set: {}", error.what());
      }
    }
    const detail::ModelState& state = detail::ModelState::of(*model_);
    const std::uint64_t order_seed = options_->shuffle ? state.draw_seed() : 0;
    const std::uint64_t augment_seed = options_->augment.empty() ? 0 : state.draw_seed();
    training_.emplace(*model_, data, loss, optimizer_,
                      BatchOptions{options_->batch, options_->shuffle, order_seed, model_->device()}, step,
                      Augmenter(options_->augment, augment_seed), options_->metrics, options_->drop_last);
    if (!options_->checkpoint.path.empty()) resume(options_->checkpoint.path);
  }

  std::vector<Epoch> run() {
    notify(&FitCallback::on_start);
    while (epoch() < options_->epochs) {
      const bool finished = train() && finish_epoch();
      if (finished || step_ > 0) save();
      if (finished) continue;
      progress_.say(fmt::format("stopped after step {}", steps()));
      break;
    }
    // After the last checkpoint, from which a longer run carries on as if it had never stopped.
    if (step_ == 0 && !history_.empty() && (epoch() >= options_->epochs || stop_ == Stop::by_callback))
      detail::OptimizerState::of(*optimizer_).apply_leftovers(model_->device());
    notify(&FitCallback::on_end);
    return history_;
  }

 private:
  int epoch() const { return static_cast<int>(history_.size()); }
  std::int64_t steps() const { return epoch() * training_->steps() + step_; }
  bool stops(const EpochRunner& runner) {
    if (stop_ == Stop::no && options_->interrupted && options_->interrupted()) stop_ = Stop::interrupted;
    stop_ = static_cast<Stop>(runner.agreed(static_cast<std::int64_t>(stop_)));
    return stop_ != Stop::no;
  }

  void resume(const std::filesystem::path& path) {
    checkpoint_ = options_->checkpoint.also;
    checkpoint_.add("model", *model_).add("optimizer", *optimizer_);
    checkpoint_.add("batches", training_->batches).add("augmenter", training_->augment);
    own_part().add_to(checkpoint_, "fit");
    detail::Replacement::probe(path);
    const bool exists = std::filesystem::exists(path);
    if (exists) checkpoint_.load(path);
    if (const std::int64_t latest = training_->agreed(steps()); latest != -training_->agreed(-steps()))
      fail("{} holds step {} for some ranks only: it must be on a file system that all of them see",
           path.string(), latest);
    if (exists) progress_.say(fmt::format("resumed from {} after step {}", path.string(), steps()));
  }

  detail::CheckpointPart own_part() {
    detail::CheckpointPart part{
        .settings = {{"kind", "fit"}, {"validation", fmt::to_string(validation_.has_value())}},
        .growing = "history"};
    for (const Metric& metric : options_->metrics) part.settings["metrics"] += metric.name + ' ';
    if (options_->drop_last) part.settings["drop_last"] = "true";
    for (const auto& [key, sum] : training_->tally.state()) part.variables.push_back({"sums/" + key, sum});
    part.collect = [this](TensorFile& contents) {
      contents.tensors["history"] = detail::table_of(history_, options_->metrics);
      contents.tensors["step"] = detail::scalar_tensor(step_);
      contents.tensors["seconds"] = Tensor::full({}, seconds_, DType::f64);
    };
    part.check = [this](const TensorFile& stored) {
      if (stored.metadata.contains("drop_last") && !options_->drop_last)
        fail("drop_last was set, but now isn't");
      const double step = stored.tensors.at("step").item();
      if (step < 0 || step > static_cast<double>(training_->steps()))
        fail("step {} is outside an epoch of {}", step, training_->steps());
    };
    part.restore = [this](const TensorFile& stored) {
      history_ = detail::history_of(stored.tensors.at("history"), validation_.has_value(), options_->metrics);
      step_ = stored.tensors.at("step").to_vector<std::int64_t>()[0];
      seconds_ = stored.tensors.at("seconds").item();
    };
    return part;
  }

  void save() const {
    if (!options_->checkpoint.path.empty()) checkpoint_.save(options_->checkpoint.path);
  }

  void notify(std::function<void(FitState&)> FitCallback::* event) {
    for (const FitCallback& callback : options_->callbacks) {
      if (!(callback.*event) || (event == &FitCallback::on_step && steps() % callback.every != 0)) continue;
      const Metrics last = history_.empty() ? Metrics{} : history_.back().train;
      FitState state{*model_,  *optimizer_, *options_,
                     history_, steps(),     step_ > 0 ? training_->metrics(step_) : last};
      (callback.*event)(state);
      if (state.stop) stop_ = Stop::by_callback;
    }
  }

  /// How many steps can run before a callback or a checkpoint is due.
  std::int64_t free_steps() const {
    std::int64_t count = training_->steps();
    const auto limit = [&](std::int64_t every) { count = std::min(count, every - steps() % every); };
    if (options_->checkpoint.every > 0) limit(options_->checkpoint.every);
    for (const FitCallback& callback : options_->callbacks) {
      if (callback.on_step) limit(callback.every);
    }
    return count;
  }

  /// The rest of the epoch's steps. False if the run stops first.
  bool train() {
    while (step_ < training_->steps()) {
      if (stops(*training_)) return false;
      progress_.show(epoch(), static_cast<double>(step_) / static_cast<double>(training_->steps()));
      const auto start = Clock::now();
      step_ += training_->run_briefly(step_, free_steps());
      seconds_ += std::chrono::duration<double>(Clock::now() - start).count();
      if (training_->tally.met_nan()) fail_at_nan(fmt::format("the loss turned NaN by step {}", steps()));
      notify(&FitCallback::on_step);
      if (options_->checkpoint.every > 0 && steps() % options_->checkpoint.every == 0) save();
    }
    return true;
  }

  /// Nothing if the run stops first.
  std::optional<Metrics> validate() {
    // A model may draw random numbers in evaluation mode too. How far it got must not matter afterwards.
    const Variable& key = detail::ModelState::of(*model_).random_key;
    const Tensor key_before = key.tensor().clone();
    std::int64_t done = 0;
    const auto pass = [&] {
      while (done < validation_->steps() && !stops(*validation_))
        done += validation_->run_briefly(done, validation_->steps());
    };
    options_->validate_average ? optimizer_->with_average(pass) : pass();
    key.set(key_before);
    if (done < validation_->steps()) return std::nullopt;
    if (validation_->tally.met_nan()) fail_at_nan("the validation loss is NaN");
    return validation_->metrics(done);
  }

  bool finish_epoch() {
    const Epoch result{training_->metrics(step_), validation_ ? validate() : std::nullopt, seconds_};
    if (validation_ && !result.validation) return false;
    progress_.finish(epoch(), result);
    history_.push_back(result);
    step_ = 0;
    seconds_ = 0;
    notify(&FitCallback::on_epoch);
    return true;
  }

  [[noreturn]] void fail_at_nan(const std::string& what) const {
    fail("{}, in epoch {}; with {{.step = {{.plain = true}}}}, fit names the first layer that produces it",
         what, epoch() + 1);
  }

  Model* model_;
  Optimizer* optimizer_;
  const FitOptions* options_;
  detail::Progress progress_;
  std::optional<EpochRunner> training_;
  std::optional<EpochRunner> validation_;
  Checkpoint checkpoint_;
  std::vector<Epoch> history_;
  /// The steps and the time of the epoch under way.
  std::int64_t step_ = 0;
  double seconds_ = 0;
  enum class Stop { no, interrupted, by_callback } stop_ = Stop::no;
};

}  // namespace

std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, const UpdateRule& rule,
                       const FitOptions& options) {
  Optimizer optimizer(rule, model);
  return fit(model, data, loss, optimizer, options);
}

std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, Optimizer& optimizer,
                       const FitOptions& options) {
  check(options);
  Fitting fitting(model, optimizer, options);
  const Variable& key = detail::ModelState::of(model).random_key;
  const Tensor key_before = key.tensor().clone();
  try {
    fitting.prepare(data, loss);
  } catch (const Error&) {
    key.set(key_before);  // a refused call has drawn no seed
    throw;
  }
  return fitting.run();
}

Metrics evaluate(const Model& model, const Dataset& data, const Loss& loss, const EvaluateOptions& options) {
  EpochRunner runner(model, data, loss, options);
  runner.run(0, runner.steps());
  return runner.metrics(runner.steps());
}

}  // namespace lamina
