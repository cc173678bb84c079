#pragma once

// A softmax or a layer norm is several tasks that each finish a row before the next needs it. Whoever has
// the row can run them all, in one launch.

#include "framework/plan/backend.hpp"

namespace lamina::detail {

/// The distance between rows, if `access` keeps each row to its own stretch of the slot; else 0. The rows of
/// a body are the columns of its finish.
std::int64_t row_pitch(const Program& program, const Access& access, bool finish = false);
/// Whether each row of `task` is reduced whole, which later tasks could use.
bool starts_rows(const Task& task);
/// `task` with its loops divided into the rows of `earlier`, if each of its rows needs only the same one.
std::optional<Task> continued(const std::vector<const Task*>& earlier, Task task, const Target& target);

}  // namespace lamina::detail
