#pragma once

// What the targets share in lowering contractions and matmuls.

#include "framework/plan/lowering/lowering.hpp"

namespace lamina::detail {

/// "forward", "dgrad" or "wgrad".
const char* pass_name(const Contraction& op);
/// `x` with the digits that `precision` keeps, as `dtype`.
NodeId rounded(Lowering& out, NodeId x, Precision precision, DType dtype);

/// A kernel for a contraction. Its operands and its result are channels last.
struct ContractionKernel {
  KernelConfig config;
  DType operands = DType::f32;
  DType result = DType::f32;
  /// The operands' channels are padded with zeros to a multiple of this.
  int channel_multiple = 1;
  /// If above 1, the result has so many partial sums along a new first axis.
  std::int64_t splits = 1;
  /// The kernel itself rounds the filter to the contraction's precision.
  bool rounds_filter = false;
  /// Without this, the channels' padding may hold anything.
  bool reads_padding = true;
  /// The filter lies as [channel][tap][filter].
  bool transposed_filter = false;
};
NodeId call_contraction(Lowering& out, const Node& node, ContractionKernel kernel);
/// The value of the contraction `node`, from a result that may have splits.
NodeId sum_splits(Lowering& out, const Node& node, NodeId result);

/// Where a batch of matrices lies in its tensor.
struct MatrixView {
  std::int64_t offset = 0;
  /// From one row to the next, or if it is `transposed`, from one column to the next.
  std::int64_t pitch = 0;
  bool transposed = false;
  Strides batch_strides = {};
};

/// [`batch`..., rows, depth] times [`batch`..., depth, columns]. The result is row-major.
struct MatmulProblem {
  std::int64_t rows, columns, depth;
  MatrixView left, right;
  Strides batch = {};

  std::int64_t batches() const;
  /// Where the matrix of `view` with this number starts.
  std::int64_t start(const MatrixView& view, std::int64_t number) const;
};

/// Of a matmul's node: the tensors beneath its views, and where its matrices lie in them.
struct MatmulOperands {
  MatmulProblem problem;
  NodeIds tensors;
};
MatmulOperands matmul_operands(Lowering& out, const Node& node, DType dtype);
/// A matmul of tiny matrices as products and a sum, which fuse with anything.
std::optional<NodeId> unrolled_matmul(Lowering& out, const Node& node);

/// A product without windows as one long line of pixels, which kernels walk fastest. Others stay as they are.
Im2colLayout as_one_line(const Im2colLayout& layout);

}  // namespace lamina::detail
