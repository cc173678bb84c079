#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <lamina/core/tensor.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {

/// They cost 1, 2 and 4 evaluations a coordinate, and their errors fall as the step to those powers.
enum class Stencil : std::uint8_t { forward, central, five_point };

/// For `finite_difference`.
struct DifferenceOptions {
  Stencil stencil = Stencil::central;
  /// A coordinate `x` moves by `step * max(|x|, 1)`. By default the best for the stencil and the type.
  std::optional<double> step = std::nullopt;
  /// The function's value at each point, where it is known: the forward stencil then doesn't compute it.
  std::optional<Tensor> values = std::nullopt;
  /// By default that of the models that the function uses or of the points, else the CPU.
  std::optional<Device> device = std::nullopt;
};

/// The gradient of a scalar function at each of `points` [count, ...], which are floats or doubles, in their
/// shape and type. `function` maps any number of points [n, ...] to their n values, each on its own.
Tensor finite_difference(const std::function<Value(Value)>& function, const Tensor& points,
                         const DifferenceOptions& options = {});

}  // namespace lamina
