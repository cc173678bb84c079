#pragma once

#include <cstdint>

#include <lamina/training/fit.hpp>

#include "framework/core/ranks.hpp"
#include "framework/training/metrics/tally.hpp"

namespace lamina::detail {

/// The steps of one pass over a data set, with or without updates.
class EpochRunner {
 public:
  EpochRunner(const Model& model, const Dataset& data, const Loss& loss, Optimizer* optimizer,
              const BatchOptions& options, const StepOptions& step, Augmenter augment,
              const std::vector<Metric>& metrics, bool drop_last);
  /// In order, and without updates.
  EpochRunner(const Model& model, const Dataset& data, const Loss& loss, const EvaluateOptions& options);
  EpochRunner(const EpochRunner&) = delete;
  EpochRunner& operator=(const EpochRunner&) = delete;

  std::int64_t steps() const { return drop_last_ ? samples_ / batch_ : batches.size(); }
  /// Runs `count` steps after the first `done`, without waiting.
  void run(std::int64_t done, std::int64_t count);
  /// Runs as many as take about a tenth of a second, but at most `limit`, and waits. Returns how many.
  std::int64_t run_briefly(std::int64_t done, std::int64_t limit);
  /// The largest of the ranks' values, for a decision that all must take alike.
  std::int64_t agreed(std::int64_t value) const { return ranks_ != nullptr ? ranks_->largest(value) : value; }
  Metrics metrics(std::int64_t done) const;

  Batches batches;
  Augmenter augment;
  Tally tally;

 private:
  void trace(const std::vector<Value>& fields);
  void update(const Tally::Counted& batch);

  const Model* model_;
  const Loss* loss_;
  Optimizer* optimizer_;
  Ranks* ranks_;
  std::int64_t samples_;
  std::int64_t batch_;
  bool drop_last_;
  std::int64_t brief_steps_ = 1;
  Step full_;
  Step short_;
  /// Instead of those two. It is given each batch.
  std::optional<Step> ragged_;
};

}  // namespace lamina::detail
