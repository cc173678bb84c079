#pragma once

#include <cstdint>

#include <lamina/training/dataset.hpp>
#include <lamina/training/model.hpp>

namespace speedrun {

struct Run {
  lamina::Model model;
  double accuracy;
  /// From the first touch of the training images on the device to the last test prediction.
  double seconds;
};

/// Trains a new model on images that are bytes, and tests it. `options` name a device and a seed.
Run run(const lamina::TrainAndTest& data, const lamina::ModelOptions& options, std::int64_t epochs,
        std::int64_t batch);

}  // namespace speedrun
