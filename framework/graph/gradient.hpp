#pragma once

#include <optional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

/// The gradients of `y`; none for an `x` that it doesn't depend on.
std::vector<std::optional<Value>> backpropagate(Value y, const std::vector<Value>& xs);

}  // namespace lamina::detail
