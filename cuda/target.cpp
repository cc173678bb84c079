#include "cuda/target.hpp"

#include "cuda/blas_job.hpp"
#include "cuda/loop_job.hpp"

namespace lamina::detail::cuda {

Target::Costs GpuTarget::costs() const {
  // A kernel costs a microsecond or two, in which a multiprocessor runs some hundred thousand instructions.
  return {.spare_work = std::int64_t{100'000} * hardware_.multiprocessors, .unroll = 16, .overlap = 4};
}

Engine GpuTarget::engine(const Contraction& op, DType result, const StepOptions& /*options*/) const {
  return blas_engine(op, result, hardware_);
}

std::int64_t GpuTarget::parts(const Task& task) const { return reduction_parts(task, hardware_); }

}  // namespace lamina::detail::cuda
