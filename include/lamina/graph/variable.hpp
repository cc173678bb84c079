#pragma once

#include <memory>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/core/tensor.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {
namespace detail {
struct VariableState;
}

/// A tensor that steps read and assign and the host can set. Copies name the same variable. One made
/// on the CPU moves to the device of the first step that uses it, and stays there.
class Variable {
 public:
  /// A number, which takes the type of the values that it meets.
  explicit Variable(double number);
  /// Starts as a copy of `initial`.
  explicit Variable(const Tensor& initial);

  Shape shape() const;
  DType dtype() const;

  /// On the host, between steps: overwrites the contents, converting the type. Throws inside a step.
  void set(const Tensor& contents) const;
  void set(double number) const;
  /// Inside a step: later reads see `value`, and so does the next step.
  void assign(Value value) const;

  /// The live storage, which later steps change; `clone()` it for a snapshot.
  Tensor tensor() const;
  /// On the host: the same as those of `tensor()`.
  template <Element T>
  Buffer<T>& buffer() const {
    return tensor().buffer<T>();
  }
  template <Element T>
  std::vector<T> to_vector() const {
    return tensor().to_vector<T>();
  }
  double item() const { return tensor().item(); }

  /// Whether they name the same variable.
  friend bool operator==(const Variable& a, const Variable& b) { return a.state_ == b.state_; }

 private:
  friend struct detail::VariableState;
  explicit Variable(std::shared_ptr<detail::VariableState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::VariableState> state_;
  detail::Lifetime<Variable> lifetime_;
};

}  // namespace lamina
