#pragma once

// What the targets share in lowering attention.

#include "framework/plan/lowering/lowering.hpp"

namespace lamina::detail {

/// The sizes of an `Attention` or a `SelfAttention`, and the places of its call's operands.
struct AttentionProblem {
  AttentionProblem(const Graph& graph, const Node& composite);

  Attention pass{};
  /// The query, the key and the value share a tensor, and so do their gradients.
  bool is_packed;
  std::int64_t batch = 0, queries = 0, keys = 0, heads = 0, key_heads = 0, width = 0, value_width = 0;
  /// `none` for those that the pass lacks.
  int mask = none, lengths = none, random_key = none, sample_numbers = none, log_sum_exp = none,
      upstream = none, row_sums = none;

  /// The gradients of the key and the value, which a backward pass always writes.
  std::vector<Slot> later_results(DType dtype) const;
};

}  // namespace lamina::detail
