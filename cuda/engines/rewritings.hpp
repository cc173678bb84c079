#pragma once

// Contractions as other contractions, which the implicit engines run faster.

#include <functional>

#include "framework/plan/lowering/lowering.hpp"

namespace lamina::detail::cuda {

/// A convolution one tap wide, whose channels are the old taps along the width times the old channels.
Node with_width_unfolded(Lowering& out, Node node);
/// The way back for its filter's gradient, which may have an axis of splits in front.
NodeId channels_to_taps(Lowering& out, NodeId x, const Shape& filter);

/// A convolution with groups, whose filter has all the channels and is block-diagonal.
Node with_dense_filter(Lowering& out, Node node);
/// The way back for its filter's gradient, likewise.
NodeId diagonal_blocks(Lowering& out, NodeId x, const Shape& filter, int groups);

/// A forward pass or a data gradient in f32 with three times the terms: low times high, high times low, and
/// high times high parts, which are tf32.
Node with_floats_split(Lowering& out, Node node);
/// A weight gradient in tf32, through one in f16, which has as many digits. Each channel is scaled into its
/// range.
NodeId in_scaled_halves(Lowering& out, Node node, const std::function<NodeId(const Node&)>& lower);

}  // namespace lamina::detail::cuda
