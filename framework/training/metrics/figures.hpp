#pragma once

// The drawings of a report, as HTML.

#include <string>
#include <vector>

namespace lamina::detail {

/// A chart with a value of each curve for each epoch. `validation` may be empty.
std::string curves_svg(const std::vector<double>& training, const std::vector<double>& validation);

}  // namespace lamina::detail
