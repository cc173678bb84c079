#pragma once

// The flags and the chores that all the training examples share.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <string>

#include <lamina/plan/step.hpp>
#include <lamina/training/model.hpp>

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
};

/// --device, --precision, --batch, --seed, and --steps if it has a default, else --epochs.
void add_training_flags(Flags& flags, Settings& settings);

/// Starts the device on another thread, since a GPU takes about as long to start as the data to load.
std::future<lamina::ModelOptions> start_device(const Settings& settings);

/// Throws now if writing `file` would fail after the training.
void check_writable(const std::filesystem::path& file);

/// Runs `step` `steps` times. After each tenth it prints a line, which `describe` ends from the last results.
void run_steps(lamina::Step& step, std::int64_t steps,
               const std::function<std::string(const lamina::Results&)>& describe);

}  // namespace support
