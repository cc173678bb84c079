#pragma once

#include "cuda/codegen/job.hpp"

namespace lamina::detail::cuda {

bool holds_whole_rows(const Task& task, const Hardware& hardware);
/// Maps and reductions in one launch, each with its own range of blocks.
Job loop_job(const std::vector<Task>& tasks, const Hardware& hardware);
std::int64_t reduction_parts(const Task& task, const Hardware& hardware);

}  // namespace lamina::detail::cuda
