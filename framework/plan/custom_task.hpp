#pragma once

#include <functional>
#include <span>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail {

/// A custom op over row-major slots.
struct CustomTask {
  struct Operand {
    SlotId slot;
    Shape shape;
    DType dtype;
  };
  std::shared_ptr<const Custom> custom;
  std::vector<Operand> inputs;
  Operand output;
  SlotId byproduct = none;

  /// A function that calls the user's kernel for the stream's device. Throws if there is no such kernel.
  std::function<void()> bind(std::span<std::byte* const> addresses, const Stream& stream) const;
};

}  // namespace lamina::detail
