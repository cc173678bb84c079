#pragma once

#include <vector>

#include <lamina/training/gradient_check.hpp>

#include "framework/training/check/points.hpp"
#include "framework/training/check/subject.hpp"

namespace lamina::detail {

/// Holds backprop against finite differences at `start`, and near it for elements that sit on a kink.
std::vector<GradientEntry> compare_with_differences(Subject& subject, const std::vector<double>& start,
                                                    const GradientOptions& options);

/// Holds the outputs and gradients of `fast`, in `options.precision`, against those of `exact`.
std::vector<GradientEntry> compare_with_double(Subject& fast, Subject& exact,
                                               const std::vector<double>& start,
                                               const GradientOptions& options);

}  // namespace lamina::detail
