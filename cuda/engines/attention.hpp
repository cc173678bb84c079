#pragma once

#include "cuda/codegen/job.hpp"

namespace lamina::detail::cuda {

bool attention_can_run(const Attention& pass, const Hardware& hardware);
Job attention_job(const Attention& pass, const CustomTask& task);

}  // namespace lamina::detail::cuda
