#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include <lamina/graph/loss.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/augmenter.hpp>
#include <lamina/training/callbacks.hpp>
#include <lamina/training/checkpoint.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/metrics.hpp>
#include <lamina/training/model.hpp>
#include <lamina/training/optimizer.hpp>

namespace lamina {

/// Where and how often `fit` saves its run.
struct CheckpointOptions {
  /// If it exists, `fit` resumes from it. It is saved after each epoch, and when the run is stopped.
  std::filesystem::path path = {};
  /// If positive, it is also saved after every so many steps.
  std::int64_t every = 0;
  /// More to keep, such as the variables of a callback or a loss.
  Checkpoint also = {};
};

/// For `fit`.
struct FitOptions {
  /// In all, those before a resume included.
  int epochs = 1;
  /// Samples in a step.
  std::int64_t batch = 32;
  /// A new order for every epoch.
  bool shuffle = true;
  /// Evaluated after every epoch, and once before the first to check that it fits.
  std::optional<Dataset> validation = std::nullopt;
  /// Prints a line for each epoch on standard output, and a bar while it runs if that is a terminal.
  bool progress = true;
  /// Applied in turn to every training batch, inside the step. The model's seed fixes their choices.
  std::vector<Augmentation> augment = {};
  /// For the training and validation steps.
  StepOptions step = {};
  /// Validates with the optimizer's average of the weights.
  bool validate_average = false;
  /// Called in this order.
  std::vector<FitCallback> callbacks = {};
  CheckpointOptions checkpoint = {};
  /// Asked about ten times a second. Once it is true, `fit` saves its checkpoint, if it has one, and returns.
  std::function<bool()> interrupted = nullptr;
  /// Measured beside the built-in ones, in training and in validation.
  std::vector<Metric> metrics = {};
  /// Leaves out each epoch's last batch if it is short.
  bool drop_last = false;
};

/// Trains `model` on every sample in every epoch: the last batch may be short, unless it is dropped. Returns
/// the finished epochs, those before a resume included. A loss that turns NaN throws.
std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, const UpdateRule& rule,
                       const FitOptions& options = {});
/// The same with an optimizer, which may have options, and whose state carries over between calls.
std::vector<Epoch> fit(Model& model, const Dataset& data, const Loss& loss, Optimizer& optimizer,
                       const FitOptions& options = {});

/// For `evaluate`.
struct EvaluateOptions {
  std::int64_t batch = 500;
  StepOptions step = {};
  std::vector<Metric> metrics = {};
};

/// Measures `model` in evaluation mode on every sample.
Metrics evaluate(const Model& model, const Dataset& data, const Loss& loss,
                 const EvaluateOptions& options = {});

}  // namespace lamina
