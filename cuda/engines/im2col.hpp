#pragma once

// The general engine: any convolution as a materialised column matrix, in bounded chunks, and cuBLAS.

#include "cuda/codegen/job.hpp"

namespace lamina::detail::cuda {

Engine blas_engine(const Contraction& op, DType result, const Hardware& hardware);
Job blas_job(const Product& product);

}  // namespace lamina::detail::cuda
