#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include <lamina/core/dtype.hpp>
#include <lamina/core/shape.hpp>

namespace lamina {

class Variable;
namespace detail {
class Trace;
}

/// A tensor of the step being traced: a shape, an element type and a place in the graph. It holds no
/// data, and using it after its trace throws.
class Value {
 public:
  Value() = default;
  /// A number, which takes the type of the values that it meets.
  template <std::floating_point T>
  Value(T number) : Value(real(static_cast<double>(number))) {}
  template <std::integral T>
  Value(T number) : Value(integer(static_cast<std::int64_t>(number))) {}
  /// Reads `variable` at this point of the step.
  Value(const Variable& variable);

  Shape shape() const;
  DType dtype() const;

 private:
  friend class detail::Trace;
  static Value real(double number);
  static Value integer(std::int64_t number);

  std::uint64_t trace_ = 0;
  int node_ = 0;
};

/// The gradient of the one-element `y` with respect to `x`: zeros if it doesn't depend on `x`. The
/// result is an ordinary value, so gradients nest.
Value gradient(Value y, Value x);
/// Several gradients from one backward pass.
std::vector<Value> gradients(Value y, const std::vector<Value>& xs);

}  // namespace lamina
