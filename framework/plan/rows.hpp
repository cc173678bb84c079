#pragma once

// A softmax or a layer norm is several tasks that each finish a row before the next needs it. Whoever has
// the row can run them all, in one launch.

#include "framework/plan/plan.hpp"

namespace lamina::detail {

/// Whether each row of `task` is reduced whole, which later tasks could use.
bool starts_rows(const Task& task);
/// `task` with its loops divided into the rows of `earlier`, if each of its rows needs only the same one.
std::optional<Task> continued(const std::vector<const Task*>& earlier, Task task);

}  // namespace lamina::detail
