#pragma once

// The flags and the reports of the examples that train a classifier.

#include <cstdint>
#include <future>
#include <string>
#include <vector>

#include <lamina/data/train_and_test.hpp>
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
};

void add_flags(Flags& flags, Settings& settings, const Choices& models);

/// Starts the device on another thread, since a GPU takes about as long to start as the data to load.
std::future<lamina::ModelOptions> start_device(const Settings& settings);

/// Says what is about to be trained, on what and where. Throws now if `--save` would fail afterwards.
void begin_run(const Settings& settings, const lamina::Model& model, const lamina::TrainAndTest& data);
/// Saves the model if asked, and reports the results.
void end_run(const Settings& settings, const lamina::Model& model, const std::vector<lamina::Epoch>& history,
             const lamina::Metrics& test);

std::int64_t count_parameters(const lamina::Model& model);

}  // namespace support
