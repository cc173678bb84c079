#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>

#include <lamina/graph/loss.hpp>

namespace lamina {

/// How well a model does on some samples.
struct Metrics {
  /// The mean over all samples, or over the labels' weights if the loss weighs or ignores some.
  double loss = 0;
  /// The share of labels, likeliest classes or binary targets that were predicted; NaN for other targets.
  double accuracy = std::numeric_limits<double>::quiet_NaN();
  /// The mean absolute error and the root of the mean squared error, over all elements. NaN for a
  /// classifier, and where the output and the target differ in shape.
  double mae = std::numeric_limits<double>::quiet_NaN();
  double rmse = std::numeric_limits<double>::quiet_NaN();
  /// The mean of each `Metric`, by its name.
  std::map<std::string, double> custom = {};
};

/// A measure of your own.
struct Metric {
  /// A letter, and then letters, digits and underscores.
  std::string name;
  /// Gives one element: the mean over a batch's samples.
  Loss measure;
};

/// One entry of the history that `fit` returns.
struct Epoch {
  /// Measured in training mode while the weights moved.
  Metrics train = {};
  std::optional<Metrics> validation = std::nullopt;
  /// Time spent in this epoch's training steps. The first epoch's includes compiling them.
  double seconds = 0;
};

}  // namespace lamina
