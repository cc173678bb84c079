#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <lamina/training/metrics.hpp>

namespace lamina {

class Model;
class Optimizer;
struct FitOptions;

/// What a callback sees of a running `fit`. The counts include what came before a resume.
struct FitState {
  Model& model;
  Optimizer& optimizer;
  const FitOptions& options;
  /// The finished epochs.
  const std::vector<Epoch>& history;
  /// The steps of all epochs so far.
  std::int64_t steps;
  /// The training metrics of the epoch under way, else of the last one.
  Metrics train;
  /// Set it to make `fit` save its checkpoint, if it has one, and return.
  bool stop = false;
};

/// Functions that `fit` calls. Any of them may be left empty.
struct FitCallback {
  /// After each epoch and its validation, before the checkpoint is saved.
  std::function<void(FitState&)> on_epoch = nullptr;
  /// After every `every` steps. Each call waits for the device.
  std::function<void(FitState&)> on_step = nullptr;
  std::int64_t every = 1;
  /// Before the first step, after the checkpoint has been loaded.
  std::function<void(FitState&)> on_start = nullptr;
  /// Before `fit` returns, whether it has finished or was stopped.
  std::function<void(FitState&)> on_end = nullptr;
};

/// Which epoch is the best.
struct BestOptions {
  /// Lower is better. By default the validation loss, or the training loss if there is no validation.
  std::function<double(const Epoch&)> score = nullptr;
  /// An epoch must beat the best so far by more than this.
  double min_delta = 0;
};

/// Stops once `patience` epochs have followed the best one.
FitCallback early_stopping(int patience, const BestOptions& options = {});
/// Saves the weights, for `Model::load`, after each epoch that is the best so far, of all the runs that this
/// object has been given to.
FitCallback keep_best(const std::filesystem::path& path, const BestOptions& options = {});
/// Keeps the history in a CSV file, a row for each epoch.
FitCallback csv_log(const std::filesystem::path& path);

}  // namespace lamina
