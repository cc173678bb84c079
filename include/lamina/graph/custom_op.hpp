#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <lamina/core/buffer_view.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {
namespace detail {
struct CustomTask;
}

/// What a custom op's kernel works on. Every tensor is dense and row-major, and the output overlaps no
/// input. Asking for an input that isn't there, or for the wrong type, throws.
class OpCall {
 public:
  std::size_t input_count() const { return inputs_.size(); }
  const Shape& input_shape(std::size_t index) const { return operand(index).shape; }
  DType input_dtype(std::size_t index) const { return operand(index).dtype; }
  template <Element T>
  BufferView<const T> input(std::size_t index) const {
    return view<T>(operand(index));
  }

  const Shape& output_shape() const { return output_.shape; }
  DType output_dtype() const { return output_.dtype; }
  /// It starts with unspecified values: the kernel must write every element.
  template <Element T>
  BufferView<T> output() const {
    return view<T>(output_);
  }

  /// Where a GPU kernel's work must go.
  const Stream& stream() const { return stream_; }

 private:
  friend struct detail::CustomTask;
  struct Operand {
    Shape shape;
    DType dtype;
    std::byte* address;
  };
  OpCall(std::vector<Operand> inputs, const Operand& output, Stream stream)
      : inputs_(std::move(inputs)), output_(output), stream_(std::move(stream)) {}

  const Operand& operand(std::size_t index) const;
  void check_type(const Operand& operand, DType dtype) const;
  template <class T>
  BufferView<T> view(const Operand& operand) const {
    check_type(operand, dtype_of<T>);
    return {stream_.device(), reinterpret_cast<T*>(operand.address),
            static_cast<std::size_t>(operand.shape.size())};
  }

  std::vector<Operand> inputs_;
  Operand output_;
  Stream stream_;
};

/// An op with the user's own kernels. Using one that lacks the kernel or the gradient needed throws.
struct CustomOp {
  std::string name;
  /// Runs in every step.
  std::function<void(const OpCall&)> cpu = {};
  /// Runs only while a step is recorded. What it queues on the call's stream is replayed.
  std::function<void(const OpCall&)> cuda = {};
  /// Gives one gradient for each input, from the gradient that reached the output. `Value()` stands for
  /// an input that has none.
  std::function<std::vector<Value>(const std::vector<Value>& inputs, Value output, Value upstream)> gradient =
      {};

  /// Adds the op to the step being traced, which keeps a copy of it.
  Value operator()(const std::vector<Value>& inputs, const Shape& output_shape, DType output_dtype) const;
};

}  // namespace lamina
