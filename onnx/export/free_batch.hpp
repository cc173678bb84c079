#pragma once

#include <functional>

#include "onnx/proto.hpp"

namespace lamina::detail::onnx {

/// The graph for any batch size, from one that an `Emitter` writes for a given size.
GraphProto with_free_batch(const std::function<GraphProto(std::int64_t batch)>& graph_for);

}  // namespace lamina::detail::onnx
