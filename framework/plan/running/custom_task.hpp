#pragma once

#include <functional>
#include <span>
#include <vector>

#include "framework/plan/plan.hpp"

namespace lamina::detail {

/// A custom op over row-major slots.
struct CustomTask {
 public:
  CustomTask(const Graph& graph, const Node& node);

  /// A function that calls the user's kernel for the stream's device. Throws if there is no such kernel.
  std::function<void()> bind(const Call& call, std::span<std::byte* const> addresses,
                             const Stream& stream) const;

 private:
  std::shared_ptr<const Custom> custom_;
  std::vector<OpCall::Operand> inputs_;
  OpCall::Operand output_;
};

}  // namespace lamina::detail
