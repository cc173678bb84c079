#pragma once

#include <vector>

#include "framework/graph/step_context.hpp"

namespace lamina::detail {

/// Traces the scan, notes it in the step, and gives its `results`.
std::vector<Value> run_recurrence(Recurrence layer);

}  // namespace lamina::detail
