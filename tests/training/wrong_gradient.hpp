#pragma once

#include "tests/support.hpp"

namespace lamina::test {

/// `x`, with its gradient multiplied by `factor`.
inline Value with_wrong_gradient(Value x, Value factor) { return detach(x) + (x - detach(x)) * factor; }

inline std::vector<std::string> failed_names(const GradientReport& report) {
  std::vector<std::string> names;
  for (const GradientEntry& entry : report.entries) {
    if (!entry.passed) names.push_back(entry.name);
  }
  return names;
}

}  // namespace lamina::test
