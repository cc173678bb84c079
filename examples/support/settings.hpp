#pragma once

// The flags and the chores that all the training examples share.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <string>

#include <lamina/training/fit.hpp>

#include "examples/support/flags.hpp"

namespace support {

struct Settings {
  std::string data = {};
  std::string model = {};
  std::string device = "auto";
  /// Empty means bf16 on a GPU that has it, else f32.
  std::string precision = {};
  std::int64_t epochs = 5;
  std::int64_t batch = 128;
  std::int64_t seed = 0;
  std::string save = {};
  bool json = false;
  /// For the examples that count steps instead of epochs.
  std::int64_t steps = 0;
  std::int64_t threads = 0;
  std::string checkpoint = {};
  std::string report = {};
  bool distributed = false;
  std::string onnx = {};
};

/// --device, --precision, --threads and --seed.
void add_device_flags(Flags& flags, Settings& settings);
/// Those, --batch, and --steps and --checkpoint if the steps have a default, else --epochs.
void add_training_flags(Flags& flags, Settings& settings);
/// --checkpoint, --report, --save and --onnx, for the examples that call `fit`.
void add_run_flags(Flags& flags, Settings& settings);

/// Starts the device on another thread, since a GPU takes about as long to start as the data to load.
std::future<lamina::ModelOptions> start_device(const Settings& settings);

/// Throws now if writing `file` would fail after the training.
void check_writable(const std::filesystem::path& file);

/// `options` with the checkpoint, if there is one. Ctrl-C and SIGTERM then make `fit` save and return, so
/// follow it with `leave_if_interrupted`. Throws now if a file of the run can't be written.
lamina::FitOptions resumable(const Settings& settings, lamina::FitOptions options);
/// Throws `Interrupted` if such a signal came. From here on, they end the program at once.
void leave_if_interrupted(const Settings& settings);

/// Runs `step`, whose first result is a loss, up to the settings' steps. After each tenth it prints a line,
/// which `describe` ends from the last results. With a checkpoint, `state` is resumed and saved as by `fit`.
void run_steps(lamina::Step& step, const Settings& settings, lamina::Checkpoint state,
               const std::function<std::string(const lamina::Results&)>& describe);

}  // namespace support
