#pragma once

// A depthwise convolution has too little reuse for a matrix product. Written out tap by tap in element-wise
// ops, it needs no kernel of its own and fuses with its neighbours.

#include "framework/plan/lowering/products.hpp"

namespace lamina::detail {

inline bool is_depthwise(const Im2colLayout& layout) {
  return layout.groups > 1 && layout.groups == layout.channels && layout.groups == layout.filters;
}
inline bool suits_taps(const Im2colLayout& layout) { return is_depthwise(layout) && layout.taps() <= 64; }

/// The contraction `node`, from operands of type `stored`. Where testing for the padding costs more than a
/// copy, it `stores_padding`.
NodeId lower_by_taps(Lowering& out, const Node& node, DType stored, bool stores_padding);

}  // namespace lamina::detail
