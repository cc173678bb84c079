#pragma once

#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

/// At the end of a trace: a run that would return or assign a NaN assigns nothing, and throws an `Error`
/// that names the layer where that NaN began.
void search_for_nan(const std::vector<Value>& results);

}  // namespace lamina::detail
