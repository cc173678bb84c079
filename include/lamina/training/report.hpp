#pragma once

// A close look at a trained model, and a page that shows it.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <lamina/graph/loss.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/metrics.hpp>
#include <lamina/training/model.hpp>

namespace lamina {

/// A sample that the model got wrong.
struct Mistake {
  /// Its place in the data set.
  std::int64_t sample = 0;
  /// The sum of its wrong labels' cross-entropies, or of a regression's absolute errors.
  double error = 0;
  /// Which of its labels or values was the worst, in row-major order. The next three are that one's.
  std::int64_t element = 0;
  double target = 0;
  double predicted = 0;
  /// The probability given to the predicted class; NaN for a regression.
  double confidence = 0;
  /// Its first field, without a batch axis.
  Tensor input = {};
};

/// What `assess` found.
struct Assessment {
  Metrics metrics = {};
  std::int64_t samples = 0;
  /// How many labels or values each sample has.
  std::int64_t elements = 0;
  /// Whether each label is a yes (class 1) or a no (class 0) with a score of its own.
  bool binary = false;
  /// `top_k[k - 1]` is the share of labels among the k likeliest classes. Empty for a regression.
  std::vector<double> top_k = {};
  /// `i64` counts [true class, predicted class]. Empty for a regression, and beyond 2,048 classes.
  Tensor confusion = {};
  /// The worst first.
  std::vector<Mistake> mistakes = {};
};

/// For `assess`.
struct AssessOptions {
  std::int64_t batch = 128;
  /// The largest k, unless there are fewer classes.
  int top_k = 5;
  /// How many of the worst to keep.
  int mistakes = 24;
  StepOptions step = {};
};

/// `evaluate` in more detail, in one pass. Of classes with equal scores the lowest ranks first.
Assessment assess(const Model& model, const Dataset& data, const Loss& loss,
                  const AssessOptions& options = {});

/// For `write_report`.
struct ReportOptions {
  std::string title = "Training report";
  /// The classes' names or, where a sample has several binary labels or values, theirs.
  std::vector<std::string> classes = {};
  /// Text to show with a mistake, such as its file's name or its row of a table.
  std::function<std::string(std::int64_t sample)> describe = nullptr;
};

/// Writes one self-contained HTML page with the curves, the confusion matrix and the worst mistakes. The
/// history or the assessment may be empty. Replaces `path` atomically.
void write_report(const std::filesystem::path& path, const std::vector<Epoch>& history,
                  const Assessment& assessment, const ReportOptions& options = {});

}  // namespace lamina
