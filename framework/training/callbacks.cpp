// Within a run the built-in callbacks depend on the history alone, so they have nothing to lose in a resume.

#include <lamina/training/callbacks.hpp>

#include <fmt/ranges.h>

#include <cmath>

#include <lamina/training/fit.hpp>

#include "framework/core/ranks.hpp"
#include "framework/files/file.hpp"
#include "framework/training/check_range.hpp"
#include "framework/training/checkpoints/checkpoint_part.hpp"
#include "framework/training/metrics/history.hpp"

namespace lamina {
namespace {

using detail::fail;

struct Best {
  double score = INFINITY;
  int epochs_since = 0;
};

Best best_of(const std::vector<Epoch>& history, const BestOptions& options) {
  Best best;
  for (const Epoch& epoch : history) {
    const double score = options.score ? options.score(epoch) : epoch.validation.value_or(epoch.train).loss;
    if (std::isnan(score)) fail("fit: an epoch's score is NaN, so there is no telling which is the best");
    best = score < best.score - options.min_delta ? Best{score} : Best{best.score, best.epochs_since + 1};
  }
  return best;
}

std::string csv_of(const std::vector<Epoch>& history, const std::vector<Metric>& custom) {
  const std::vector<std::string> columns = detail::columns_with(custom);
  const std::size_t width = columns.size();
  std::string text = fmt::format("epoch,{}\n", fmt::join(columns, ","));
  std::size_t at = 0;
  for (const double cell : detail::table_of(history, custom).to_vector<double>()) {
    if (at % width == 0) text += std::to_string(at / width + 1);
    text += std::isnan(cell) ? "," : fmt::format(",{:.7g}", cell);
    if (++at % width == 0) text += '\n';
  }
  return text;
}

}  // namespace

FitCallback early_stopping(int patience, const BestOptions& options) {
  if (patience < 1) fail("early_stopping: the patience must be at least 1, not {}", patience);
  detail::check_range("early_stopping: min_delta", options.min_delta);
  const auto decide = [=](FitState& state) {
    if (best_of(state.history, options).epochs_since >= patience) state.stop = true;
  };
  return {.on_epoch = decide, .on_start = decide};
}

FitCallback keep_best(const std::filesystem::path& path, const BestOptions& options) {
  detail::check_range("keep_best: min_delta", options.min_delta);
  const auto in_file = std::make_shared<double>(INFINITY);
  const auto start = [=](FitState& state) {
    detail::Replacement::probe(path);
    // The last run's file may have been moved away, which only the rank that wrote it can tell.
    if (detail::Ranks* ranks = detail::Ranks::current; *in_file < INFINITY) {
      const int exists = std::filesystem::exists(path) ? 1 : 0;
      if ((ranks != nullptr ? ranks->largest(exists) : exists) == 0) *in_file = INFINITY;
    }
    *in_file = std::min(*in_file, best_of(state.history, options).score);
  };
  const auto keep = [=](FitState& state) {
    const Best best = best_of(state.history, options);
    if (best.epochs_since > 0 || best.score >= *in_file - options.min_delta) return;
    const auto save = [&] {
      // The last step's loss was measured before its update, which may have diverged.
      for (const auto& [name, variable] : state.model.parameters())
        detail::check_numbers(name, variable.tensor(), true);
      state.model.save(path);
    };
    state.options.validate_average ? state.optimizer.with_average(save) : save();
    *in_file = best.score;
  };
  const auto end = [=](FitState& state) {
    if (*in_file == INFINITY && !state.history.empty())
      fail("keep_best: no epoch had a finite score, so {} wasn't written", path.string());
  };
  return {.on_epoch = keep, .on_start = start, .on_end = end};
}

FitCallback csv_log(const std::filesystem::path& path) {
  const auto write = [=](FitState& state) {
    detail::write_file(
        path, [&](detail::Replacement& file) { file.write(csv_of(state.history, state.options.metrics)); });
  };
  return {.on_epoch = write, .on_start = write};
}

}  // namespace lamina
