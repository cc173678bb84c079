#pragma once

#include <optional>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

/// The gradients of `y`; none for an `x` that it doesn't depend on.
std::vector<std::optional<Value>> backpropagate(Value y, const std::vector<Value>& xs);
/// The step being traced then depends on the answer, even if it leaves `variable` alone.
bool is_frozen(const Variable& variable);

}  // namespace lamina::detail
