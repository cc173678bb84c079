#pragma once

// The GPU's kernels that are no plain loop. Shapes choose them, never timings, so results repeat.

#include "cuda/codegen/job.hpp"
#include "framework/graph/stencil_ops.hpp"
#include "framework/plan/lowering/products.hpp"

namespace lamina::detail::cuda {

// Each rewrites a node of its kind into calls.
NodeId lower_contraction(Lowering& out, const Node& node, const Hardware& hardware);
NodeId lower_matmul(Lowering& out, const Node& node, const Hardware& hardware);
NodeId lower_attention(Lowering& out, const Node& node, const Hardware& hardware);
NodeId lower_sort(Lowering& out, const Node& node, const Hardware& hardware);
NodeId lower_scatter(Lowering& out, const Node& node, const Hardware& hardware);
NodeId lower_custom(Lowering& out, const Node& node);

bool attention_can_run(const Graph& graph, const Node& node, const Hardware& hardware);

/// A depthwise convolution on the plain arithmetic units, whose threads keep strips of pixels in registers.
NodeId lower_depthwise(Lowering& out, const Node& node, const Hardware& hardware);
/// A column matrix in memory, and cuBLAS.
ContractionKernel im2col_kernel(const Contraction& op, DType result, const Hardware& hardware);
/// An implicit GEMM on mma.sync, from Ampere on: any width, and the shortest latency for small products.
ContractionKernel mma_kernel(const Contraction& op, DType result, const Hardware& hardware);
/// An implicit GEMM on Hopper's TMA and wgmma: wide layers. In f32 it needs `with_floats_split`.
ContractionKernel wgmma_kernel(const Contraction& op, const Hardware& hardware);
bool wgmma_can_run(const Contraction& op, DType result, const Hardware& hardware);

/// A narrow linear layer with many rows on Hopper, which shares a kernel with the tasks around it.
ContractionKernel narrow_kernel(const Contraction& op, DType result, const Hardware& hardware);
bool suits_chains(const Contraction& op, const Hardware& hardware);
bool can_chain(const std::vector<const Task*>& tasks, const std::vector<Slot>& slots,
               const Hardware& hardware);
Job chain_job(const std::vector<Task>& tasks, const std::vector<Slot>& slots, const Hardware& hardware);

/// The layout as the implicit engines see it: a float that a forward pass or a dgrad sums over is two halves.
Im2colLayout in_halves(const Contraction& op);

/// Why our tensor-core kernels can't multiply in this precision, or null.
inline const char* tensor_core_obstacle(Precision precision, const Hardware& hardware) {
  if (precision == Precision::f64) return "f64";
  return hardware.architecture < 80 ? "a GPU older than Ampere" : nullptr;
}
/// The type of a product's operands in memory. Before Ampere, those that were rounded to bf16 are floats.
inline DType operand_type(Precision precision, const Hardware& hardware) {
  return precision == Precision::bf16 && hardware.architecture < 80 ? DType::f32 : factor_type(precision);
}
/// That of a product of halves.
inline Precision precision_of(DType half) { return half == DType::f16 ? Precision::f16 : Precision::bf16; }
/// Tensor cores' loads transpose only halves, so a data gradient of floats needs its filter stored that way.
inline bool needs_transposed_filter(const Contraction& op) {
  return op.result == Role::input && !is_half(factor_type(op.precision));
}
/// One kernel for all turns, which takes the addresses of the body's slots at entry 0, if the scan suits
/// that.
std::optional<Job> resident_job(const Call& call, const Hardware& hardware);

/// The operands of a forward pass or a data gradient.
inline std::vector<SlotId> source_and_filter(const Contraction& op, const Call& call) {
  return op.result == Role::input ? std::vector{call.operands[1], call.operands[0]} : call.operands;
}

std::string stencil_source(const StencilKernel& kernel);

}  // namespace lamina::detail::cuda
