#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include <lamina/training/report.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/metrics/tally.hpp"

namespace lamina {
namespace {

using detail::fail;

constexpr std::int64_t most_classes = 2048;

/// What the step returns, each with an entry for every label or value. An ignored label's target is -1.
enum Column { targets, predictions, errors, confidences };

/// A binary score becomes two logits, so that it needs no rules of its own.
detail::Classification with_class_axis(const detail::Classification& compared) {
  if (compared.axis) return compared;
  const Value scores = compared.scores;
  const Value logit = clamp(compared.threshold == 0 ? scores : log(scores / (1 - scores)), -1e30, 1e30);
  return {stack({full(logit.shape(), 0, logit.dtype()), logit}, 0), compared.target > 0.5, 0};
}

/// The columns of a classifier. Each label has `top_k` predictions, the likeliest first.
std::vector<Value> judge(const detail::Classification& compared, int top_k) {
  const Value scores = compared.scores;
  const int axis = scores.shape().position(*compared.axis);
  const Value given = is_real(compared.target.dtype()) ? argmax(compared.target, axis) : compared.target;
  const Value label = cast(given, DType::i64);
  const auto if_counted = [&](Value x, int other) {
    return compared.counted ? where(*compared.counted, x, other) : x;
  };
  const Value logarithms = log_softmax(scores, axis);
  const Value ranked = topk(scores, std::min<std::int64_t>(top_k, scores.shape()[axis]), axis).indices;
  return {if_counted(label, -1), transpose(unsqueeze(ranked, -1), axis, -1),
          -gather(logarithms, axis, unsqueeze(if_counted(label, 0), axis)), exp(amax(logarithms, axis))};
}

bool is_worse(double error, double other) { return std::isnan(error) ? !std::isnan(other) : error > other; }

/// Adds up the columns of batch after batch.
class Assessor {
 public:
  explicit Assessor(const AssessOptions& options) : options_(options) {}

  std::vector<Value> trace(const Model& model, const Loss& loss_of, const std::vector<Value>& fields) {
    const auto [output, target, loss, noted] = tally_.add(model, Mode::eval, loss_of, fields);
    if (noted) {
      const detail::Classification compared = with_class_axis(*noted);
      found_.binary = !noted->axis;
      classes_ = compared.scores.shape()[*compared.axis];
      return judge(compared, options_.top_k);
    }
    if (!is_real(output.dtype()) || output.shape() != target.shape()) return {};
    return {target, output, abs(output - cast(target, output.dtype())), full(target.shape(), NAN)};
  }

  void count(const Results& results, std::int64_t samples) {
    const std::int64_t first = std::exchange(found_.samples, found_.samples + samples);
    if (results.size() == 0) return;
    std::vector<std::vector<double>> column;
    for (const Tensor& result : results) column.push_back(result.to_vector<double>());
    if (std::ssize(column[targets]) % samples != 0)
      fail("assess: the loss compares {} labels for {} samples", column[targets].size(), samples);
    found_.elements = std::ssize(column[targets]) / samples;
    const std::int64_t ranks = std::min<std::int64_t>(options_.top_k, classes_);
    found_.top_k.resize(ranks);
    if (classes_ <= most_classes) confusion_.resize(classes_ * classes_);

    for (std::int64_t sample = 0; sample < samples; ++sample) {
      std::optional<Mistake> worst;
      double total = 0;
      for (std::int64_t element = 0; element < found_.elements; ++element) {
        const std::int64_t at = sample * found_.elements + element;
        const double target = column[targets][at], error = column[errors][at];
        const double* ranked = &column[predictions][at * std::max<std::int64_t>(ranks, 1)];
        if (classes_ > 0 && target < 0) continue;
        if (classes_ > 0) count_label(target, ranked);
        if (*ranked == target && !std::isnan(error)) continue;
        total += error;
        if (!worst || is_worse(error, worst->error))
          worst = Mistake{first + sample, error, element, target, *ranked, column[confidences][at]};
      }
      if (!worst) continue;
      worst->error = total;
      keep(*worst);
    }
  }

  Assessment finish(const Dataset& data) {
    found_.metrics = tally_.metrics(found_.samples);
    for (double& hits : found_.top_k) hits /= static_cast<double>(labels_);
    if (!confusion_.empty()) found_.confusion = Tensor({classes_, classes_}, confusion_);
    for (Mistake& mistake : found_.mistakes) {
      const Tensor input = data.read(mistake.sample, 1)[0];
      mistake.input = input.reshape(input.shape().erased(0));
    }
    return found_;
  }

 private:
  void count_label(double label, const double* ranked) {
    ++labels_;
    const std::int64_t ranks = std::ssize(found_.top_k);
    for (std::int64_t k = std::find(ranked, ranked + ranks, label) - ranked; k < ranks; ++k)
      ++found_.top_k[k];
    if (!confusion_.empty()) ++confusion_[std::lround(label) * classes_ + std::lround(*ranked)];
  }

  void keep(const Mistake& mistake) {
    std::vector<Mistake>& kept = found_.mistakes;
    kept.insert(std::ranges::upper_bound(kept, mistake.error, is_worse, &Mistake::error), mistake);
    if (std::ssize(kept) > options_.mistakes) kept.pop_back();
  }

  AssessOptions options_;
  detail::Tally tally_;
  /// None for a regression.
  std::int64_t classes_ = 0;
  std::int64_t labels_ = 0;
  std::vector<std::int64_t> confusion_;
  Assessment found_;
};

}  // namespace

Assessment assess(const Model& model, const Dataset& data, const Loss& loss, const AssessOptions& options) {
  if (options.top_k < 1) fail("assess: top_k must be at least 1, not {}", options.top_k);
  if (options.mistakes < 0)
    fail("assess: the number of mistakes can't be negative, but is {}", options.mistakes);
  Assessor assessor(options);
  Step step([&](const std::vector<Value>& fields) { return assessor.trace(model, loss, fields); },
            options.step);
  for (const std::vector<Tensor>& batch :
       Batches(data, {.batch = options.batch, .shuffle = false, .device = model.device()})) {
    assessor.count(step(batch), batch[0].shape()[0]);
  }
  return assessor.finish(data);
}

}  // namespace lamina
