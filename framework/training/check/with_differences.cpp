// A slope counts only where the function is smooth across the whole stencil. Elsewhere the step shrinks,
// and then the point moves. A direction that disagrees is split until single elements remain.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "framework/core/bytes.hpp"
#include "framework/training/check/comparisons.hpp"
#include "framework/training/check/findings.hpp"
#include "framework/training/check/prober.hpp"

namespace lamina::detail {
namespace {

/// A tensor's directions, and the pieces of one that is split.
constexpr std::int64_t pieces = 16;
/// Each failure needs only one element to show it, so few of a tensor's directions are split at a time.
constexpr int splits_at_once = 4;
constexpr double shrink = 16;
constexpr int shrinks = 3;
/// Rounding that could hide this share of the largest gradient verifies nothing.
constexpr double coarsest_resolution = 1e-3;

/// A run of one tensor's elements, to be probed along one direction.
struct Trial {
  Findings* findings;
  std::int64_t begin;
  std::int64_t end;
  int shrunk = 0;
  /// By how much the slope disagreed at the step before.
  std::optional<double> suspicion = std::nullopt;
};

/// Covers the sorted `elements` with runs of at most `length`.
void add_runs(std::vector<Trial>& trials, Findings& findings, const std::vector<std::int64_t>& elements,
              std::int64_t length) {
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const bool extends =
        i > 0 && trials.back().end == elements[i] && elements[i] - trials.back().begin < length;
    if (!extends) trials.push_back({&findings, elements[i], elements[i]});
    ++trials.back().end;
  }
}

std::vector<Trial> first_trials(std::vector<Findings>& all, std::int64_t samples, std::int64_t key) {
  std::vector<Trial> trials;
  for (Findings& findings : all) {
    const std::vector<std::int64_t> open = findings.open();
    const std::int64_t count = std::ssize(open);
    for (std::int64_t i = 0; i < std::min(count, samples); ++i) {
      const std::int64_t element = open[count > samples ? fn::shuffle(i, count, key) : i];
      trials.push_back({&findings, element, element + 1});
    }
    if (count > samples) add_runs(trials, findings, open, divide_up(count, pieces));
  }
  return trials;
}

/// How far rounding may move the weighted sum. Its terms round, and so does all that leads to them, which
/// acts like a rounding of the point. Those errors are independent, so their squares add.
double roundoff_of(const std::vector<double>& point, const Subject::Evaluation& evaluation) {
  double norm = 0;
  for (const double term : evaluation.output) norm = std::hypot(norm, term);
  for (std::size_t i = 0; i < point.size(); ++i) {
    const double term = point[i] * evaluation.gradient[i];
    if (std::isfinite(term)) norm = std::hypot(norm, term);
  }
  return 32 * std::numeric_limits<double>::epsilon() * norm;
}

/// Judges trials at one point.
class Judge {
 public:
  Judge(const std::vector<double>& point, const Subject::Evaluation& evaluation,
        const GradientOptions& options)
      : point_(point),
        gradient_(evaluation.gradient),
        options_(options),
        roundoff_(roundoff_of(point, evaluation)),
        largest_(largest_of(gradient_)) {}

  /// Notes what `trials` show, and gives those that follow from them.
  std::vector<Trial> run(const std::vector<Trial>& trials, Prober& prober) {
    std::vector<Probe> probes;
    probes.reserve(trials.size());
    for (const Trial& trial : trials) probes.push_back(probe_of(trial));
    const std::vector<Slope> slopes = prober.measure(probes);
    splits_.clear();
    for (std::size_t i = 0; i < trials.size(); ++i) judge(trials[i], probes[i], slopes[i]);
    std::erase_if(next_, [](const Trial& trial) { return trial.findings->has_wrong(); });
    return std::exchange(next_, {});
  }

 private:
  Probe probe_of(const Trial& trial) const {
    // A double holds 53 bits of the key.
    const std::int64_t key = key_for(options_.seed, Draw::directions, trial.end - trial.begin) >> 11;
    return {static_cast<double>(trial.begin), static_cast<double>(trial.end),
            options_.step / std::pow(shrink, trial.shrunk), static_cast<double>(key)};
  }

  /// Backprop's slope along the probe, beside the measured one.
  Reading read(const Trial& trial, const Probe& probe, double measured) const {
    const double unit = probe.unit(point_.data());
    double slope = 0;
    double size = 0;
    for (std::int64_t i = trial.begin; i < trial.end; ++i) {
      const double term = gradient_[i] * (probe.move(i, point_[i]) / unit);
      slope += term;
      size = std::hypot(size, term);
    }
    return {trial.begin, slope, measured, options_.tolerance * size + roundoff_ / unit};
  }

  void judge(const Trial& trial, const Probe& probe, const Slope& slope) {
    const Reading reading = read(trial, probe, slope.value);
    const double residual = reading.found - reading.expected;
    const bool smooth = slope.doubt <= reading.allowed + options_.tolerance * std::abs(slope.value);
    const bool disagrees = smooth && reading.excess() > 1;
    // Chance can make kinks or rounding look smooth once, but not with the same error at two steps.
    const bool confirmed =
        trial.suspicion && std::abs(residual - *trial.suspicion) <= std::abs(*trial.suspicion) / 2;
    const bool resolved =
        largest_ == 0 || roundoff_ / probe.unit(point_.data()) <= coarsest_resolution * largest_;

    if (!std::isfinite(reading.found) || confirmed || (disagrees && !probe.is_single())) {
      probe.is_single() ? trial.findings->note(Verdict::wrong, reading) : split(trial);
    } else if (disagrees && trial.shrunk <= shrinks) {
      next_.push_back({trial.findings, trial.begin, trial.end, trial.shrunk + 1, residual});
    } else if (smooth && !disagrees && resolved) {
      probe.is_single() ? trial.findings->note(Verdict::right, reading)
                        : trial.findings->verify(trial.begin, trial.end);
    } else if (!smooth && trial.shrunk < shrinks) {
      next_.push_back({trial.findings, trial.begin, trial.end, trial.shrunk + 1});
    } else if (probe.is_single()) {
      trial.findings->note(Verdict::unclear, reading);
    }
  }

  void split(const Trial& trial) {
    if (++splits_[trial.findings] > splits_at_once) return;
    const std::int64_t length = divide_up(trial.end - trial.begin, pieces);
    for (std::int64_t begin = trial.begin; begin < trial.end; begin += length)
      next_.push_back({trial.findings, begin, std::min(begin + length, trial.end)});
  }

  const std::vector<double>& point_;
  const std::vector<double>& gradient_;
  const GradientOptions& options_;
  double roundoff_;
  double largest_;
  std::vector<Trial> next_;
  std::map<const Findings*, int> splits_;
};

/// The first element that isn't finite in each output that has one.
std::vector<GradientEntry> broken_outputs(const Subject& subject, const std::vector<double>& output) {
  std::vector<GradientEntry> entries;
  for (const Part& part : subject.output_parts()) {
    std::int64_t at = part.begin;
    while (at < part.end() && std::isfinite(output[at])) ++at;
    if (at < part.end())
      entries.push_back(
          {.name = part.name, .index = part.index_of(at), .backprop = output[at], .wrong = true});
  }
  return entries;
}

}  // namespace

std::vector<GradientEntry> compare_with_differences(Subject& subject, const std::vector<double>& start,
                                                    const GradientOptions& options) {
  std::vector<Findings> all(subject.parts().begin(), subject.parts().end());
  Prober prober(subject);
  for (int number = 0; number < point_count && any_open(all); ++number) {
    const std::vector<double> point = nearby_point(start, number, options.seed);
    const Subject::Evaluation evaluation = subject.evaluate(point);
    if (std::vector<GradientEntry> broken = broken_outputs(subject, evaluation.output); !broken.empty()) {
      if (number == 0) return broken;
      continue;  // the move left the function's domain
    }
    prober.move_to(point, evaluation.output);
    Judge judge(point, evaluation, options);
    std::vector<Trial> trials =
        first_trials(all, options.samples, key_for(options.seed, Draw::samples, number));
    while (!trials.empty()) trials = judge.run(trials, prober);
  }
  return entries_of(all, Precision::f64);
}

}  // namespace lamina::detail
