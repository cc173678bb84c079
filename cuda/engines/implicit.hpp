#pragma once

// The implicit-GEMM engines: bf16 tensor-core kernels that never write the column matrix.

#include "cuda/codegen/job.hpp"

namespace lamina::detail::cuda {

/// Values of `Engine::kind`.
enum EngineKind : std::uint8_t { blas_kind, mma_kind, wgmma_kind };

/// The operands of a forward pass or a data gradient.
inline std::array<SlotId, 2> source_and_filter(const Product& product) {
  const auto [first, second] = product.operands;
  return product.op.result == Role::input ? std::array{second, first} : std::array{first, second};
}

/// mma.sync, from Ampere on: any width, and the shortest latency for small products.
Engine mma_engine(const Contraction& op, DType result, const Hardware& hardware);
Job mma_job(const Task& task, const Hardware& hardware);

/// TMA and wgmma, on Hopper: wide layers.
bool wgmma_can_run(const Contraction& op, DType result, const Hardware& hardware);
Engine wgmma_engine(const Contraction& op, const Hardware& hardware);
Job wgmma_job(const Task& task, const Hardware& hardware);

}  // namespace lamina::detail::cuda
