// An element may be off by what its format rounds away, and by as much as the double plan's own result
// moves when the point is rounded about as coarsely. The latter covers kinks that rounding steps across,
// and badly conditioned layers. What it misses is chance, which the next point doesn't repeat.

#include <algorithm>
#include <cmath>
#include <string_view>

#include "framework/graph/functions.hpp"
#include "framework/training/check/comparisons.hpp"
#include "framework/training/check/findings.hpp"

namespace lamina::detail {
namespace {

constexpr int jitter_pairs = 8;
/// An element is wrong once it has disagreed at this many points and agreed at none.
constexpr int strikes_to_fail = 3;

/// Multiples of the unit roundoff. Floats round at every term of a sum. The narrow formats sum in float,
/// and round only operands and results.
double rounding_of(Precision precision) {
  switch (precision) {
    case Precision::bf16: return 8 * 0x1p-8;
    case Precision::f16:
    case Precision::tf32: return 8 * 0x1p-11;
    default: return 64 * 0x1p-24;
  }
}

/// The gradients, then the outputs.
std::vector<double> results_at(Subject& subject, const std::vector<double>& point) {
  Subject::Evaluation evaluation = subject.evaluate(point);
  evaluation.gradient.insert(evaluation.gradient.end(), evaluation.output.begin(), evaluation.output.end());
  return std::move(evaluation.gradient);
}

std::vector<Findings> findings_for(const Subject& subject) {
  std::vector<Findings> all(subject.parts().begin(), subject.parts().end());
  for (Part part : subject.output_parts()) {
    part.begin += subject.parts().back().end();
    all.emplace_back(part);
  }
  return all;
}

/// How far each result gets from `expected` when the point's elements change by a share of up to `amount`.
std::vector<double> deviation_of(Subject& exact, const std::vector<double>& point,
                                 const std::vector<double>& expected, double amount, std::uint64_t seed) {
  std::vector<double> deviation(expected.size());
  for (int run = 0; run < 2 * jitter_pairs; ++run) {
    const std::int64_t key = key_for(seed, Draw::jitter, run / 2);
    std::vector<double> moved = point;
    for (std::int64_t i = 0; i < std::ssize(moved); ++i)
      moved[i] *= 1 + (run % 2 == 0 ? amount : -amount) * (2 * fn::uniform(key, i) - 1);
    const std::vector<double> results = results_at(exact, moved);
    for (std::size_t i = 0; i < deviation.size(); ++i)
      deviation[i] = std::fmax(deviation[i], std::abs(results[i] - expected[i]));
  }
  return deviation;
}

std::string_view layer_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

double largest_in(const Part& part, std::span<const double> values) {
  return largest_of(values.subspan(part.begin, part.shape.size()));
}

/// The size of the terms that a tensor's elements are summed from. A small tensor may be small by chance,
/// so the largest value of its layer stands for them.
double scale_of(const Part& part, const std::vector<Findings>& all, std::span<const double> expected,
                double rounding) {
  // Terms that cancel, as those of a bias before batch norm do, leave no sign of their size. Such a tensor
  // need only vanish beside the others to half of the format's digits.
  const double overall = largest_of(expected);
  if (largest_in(part, expected) <= 1e-9 * overall) return overall / std::sqrt(rounding);
  double scale = 0;
  for (const Findings& other : all) {
    if (layer_of(other.part().name) == layer_of(part.name))
      scale = std::max(scale, largest_in(other.part(), expected));
  }
  return scale;
}

}  // namespace

std::vector<GradientEntry> compare_with_double(Subject& fast, Subject& exact,
                                               const std::vector<double>& start,
                                               const GradientOptions& options) {
  const double rounding = rounding_of(options.precision);
  std::vector<Findings> all = findings_for(exact);
  std::vector<std::uint8_t> strikes(all.back().part().end());
  for (int number = 0; number < point_count && any_open(all); ++number) {
    std::vector<double> point = nearby_point(start, number, options.seed);
    for (double& x : point) x = static_cast<float>(x);  // so that both plans have the same weights
    const std::vector<double> found = results_at(fast, point);
    const std::vector<double> expected = results_at(exact, point);
    const std::vector<double> deviation = deviation_of(exact, point, expected, rounding / 2, options.seed);

    for (Findings& findings : all) {
      const double scale = scale_of(findings.part(), all, expected, rounding);
      for (const std::int64_t i : findings.open()) {
        const Reading reading{i, found[i], expected[i], rounding * scale + deviation[i]};
        const bool clear = std::isfinite(expected[i]) && deviation[i] <= scale / 2;
        Verdict verdict = clear ? Verdict::right : Verdict::unclear;
        if (clear && reading.excess() > 1)
          verdict = ++strikes[i] == strikes_to_fail ? Verdict::wrong : Verdict::unclear;
        findings.note(verdict, reading);
      }
    }
  }
  return entries_of(all, options.precision);
}

}  // namespace lamina::detail
