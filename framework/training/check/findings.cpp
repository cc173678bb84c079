#include "framework/training/check/findings.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lamina::detail {

double Reading::excess() const {
  const double difference = std::abs(found - expected);
  const double share = difference == 0 ? 0 : difference / allowed;
  return std::isnan(share) ? std::numeric_limits<double>::infinity() : share;
}

void Findings::note(Verdict verdict, const Reading& reading) {
  if (verdict == Verdict::right) verify(reading.element, reading.element + 1);
  std::optional<Reading>& kept = worst_.at(static_cast<int>(verdict));
  const bool outdated = kept && verdict == Verdict::unclear && verified_[kept->element - part_.begin];
  if (!kept || outdated || reading.excess() > kept->excess()) kept = reading;
}

void Findings::verify(std::int64_t begin, std::int64_t end) {
  std::fill_n(verified_.begin() + (begin - part_.begin), end - begin, true);
}

std::vector<std::int64_t> Findings::open() const {
  std::vector<std::int64_t> elements;
  for (std::int64_t i = 0; i < std::ssize(verified_) && !has_wrong(); ++i) {
    if (!verified_[i]) elements.push_back(part_.begin + i);
  }
  return elements;
}

GradientEntry Findings::entry(Precision precision) const {
  const std::int64_t verified = std::count(verified_.begin(), verified_.end(), true);
  const std::int64_t size = part_.shape.size();
  const bool passed = !has_wrong() && 10 * verified >= 9 * size;
  const std::optional<Reading>& shown = worst(has_wrong() ? Verdict::wrong
                                              : passed    ? Verdict::right
                                                          : Verdict::unclear);
  const Reading reading = shown.value_or(
      worst(Verdict::unclear)
          .value_or(worst(Verdict::right).value_or(Reading{part_.begin, std::nan(""), std::nan("")})));
  return {.name = part_.name,
          .index = part_.index_of(reading.element),
          .backprop = reading.found,
          .numeric = reading.expected,
          .passed = passed,
          .wrong = has_wrong(),
          .verified = verified,
          .size = size,
          .precision = precision};
}

bool any_open(const std::vector<Findings>& all) {
  return std::ranges::any_of(all, [](const Findings& findings) { return !findings.open().empty(); });
}

std::vector<GradientEntry> entries_of(const std::vector<Findings>& all, Precision precision) {
  std::vector<GradientEntry> entries;
  entries.reserve(all.size());
  for (const Findings& findings : all) entries.push_back(findings.entry(precision));
  return entries;
}

}  // namespace lamina::detail
