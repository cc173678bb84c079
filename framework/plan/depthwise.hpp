#pragma once

// A depthwise convolution has too little reuse for a matrix product. Written out tap by tap in element-wise
// ops, it needs no kernel of its own and fuses with its neighbours.

#include <functional>

#include "framework/plan/rewriter.hpp"

namespace lamina::detail {

inline bool suits_taps(const Im2colLayout& layout) {
  return layout.groups > 1 && layout.groups == layout.channels && layout.groups == layout.filters &&
         layout.taps() <= 64;
}
inline DType sum_type(const Contraction& op) {
  return op.precision == Precision::f64 ? DType::f64 : DType::f32;
}

/// The result of `op`, of `shape`. `padded` is given the tensor that the taps slice, and may store it.
NodeId by_taps(Rewriter& out, const Contraction& op, std::array<NodeId, 2> operands, const Shape& shape,
               const std::function<NodeId(NodeId)>& padded);

}  // namespace lamina::detail
