#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include <lamina/training/gradient_check.hpp>

namespace lamina {
namespace {

std::string values_of(const GradientEntry& entry) {
  if (entry.precision != Precision::f64)
    return fmt::format("{} {:.7g}, f64 {:.7g}", to_string(entry.precision), entry.backprop, entry.numeric);
  if (entry.size == 0) return fmt::format("the forward pass gives {}", entry.backprop);
  return fmt::format("backprop {:.10g}, finite difference {:.10g}", entry.backprop, entry.numeric);
}

std::string coverage_of(const GradientEntry& entry) {
  if (entry.wrong) return "";
  if (entry.passed) return fmt::format(" ({} of {} verified)", entry.verified, entry.size);
  return fmt::format(" (only {} of {} verified: kinks or rounding hide the others)", entry.verified,
                     entry.size);
}

}  // namespace

bool GradientReport::passed() const { return std::ranges::all_of(entries, &GradientEntry::passed); }

std::string to_string(const GradientReport& report) {
  std::string lines;
  for (const GradientEntry& entry : report.entries) {
    lines += fmt::format("{:<6} {}[{}]: {}{}\n", entry.passed ? "ok" : "FAILED", entry.name,
                         fmt::join(entry.index, ", "), values_of(entry), coverage_of(entry));
  }
  return lines;
}

std::ostream& operator<<(std::ostream& out, const GradientReport& report) { return out << to_string(report); }

}  // namespace lamina
