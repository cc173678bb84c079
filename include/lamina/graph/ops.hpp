#pragma once

// The operations on `Value`s. Names, broadcasting and gradients are PyTorch's. Axes count the batch,
// and count from the end when negative.

#include <initializer_list>
#include <vector>

#include <lamina/graph/value.hpp>
#include <lamina/graph/window.hpp>

namespace lamina {

/// One axis or several: `1` or `{0, 2, 3}`.
struct Axes {
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};

// Element by element, with broadcasting.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
/// True division: integers give a real result.
Value operator/(Value a, Value b);
Value operator-(Value x);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value operator!(Value x);
Value where(Value condition, Value a, Value b);
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
/// Integers give a real result.
Value pow(Value base, Value exponent);
Value square(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tanh(Value x);
Value abs(Value x);
Value relu(Value x);
Value sigmoid(Value x);
Value cast(Value x, DType dtype);
/// `x`, through which no gradient flows.
Value detach(Value x);

// Reductions: over everything, or over `axes`, which stay as size 1 if `keep` is set.
Value sum(Value x);
Value sum(Value x, const Axes& axes, bool keep = false);
Value mean(Value x);
Value mean(Value x, const Axes& axes, bool keep = false);
/// Tied elements share the gradient.
Value amax(Value x, const Axes& axes, bool keep = false);
Value amin(Value x, const Axes& axes, bool keep = false);
/// The position of the first largest element.
Value argmax(Value x, int axis, bool keep = false);
Value log_softmax(Value x, int axis);
Value softmax(Value x, int axis);

// Shapes.
Value full(const Shape& shape, double value, DType dtype = DType::f32);
/// 0, 1, ..., `count` - 1.
Value arange(std::int64_t count, DType dtype = DType::i32);
/// One size may be -1: whatever is left.
Value reshape(Value x, const Shape& shape);
Value permute(Value x, const Axes& order);
Value transpose(Value x, int axis_a, int axis_b);
Value broadcast_to(Value x, const Shape& shape);
/// Every `step`-th entry of `axis` from `begin` up to, not including, `end`.
Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
Value pad(Value x, int axis, std::int64_t before, std::int64_t after, double fill = 0);
Value cat(const std::vector<Value>& parts, int axis);
/// The entries of `axis` that the one-axis `indices` name. An index out of range is an error.
Value index_select(Value x, int axis, Value indices);

/// The product of the last two axes; the others broadcast. It runs in the precision of the model that
/// calls it.
Value matmul(Value a, Value b);
/// `x` [..., in] times the transpose of `weight` [out, in].
Value linear(Value x, Value weight);
/// Cross-correlates `x` [batch, channels, ...] with `weight` [filters, channels / groups, ...] over one
/// to three spatial axes. `options.bias` is the layer's concern.
Value convolution(Value x, Value weight, const ConvOptions& options = {});
/// The largest of each window over all axes of `x` after the second. The first of tied elements gets
/// the gradient.
Value max_pool(Value x, PerAxis kernel, const PoolOptions& options = {});

}  // namespace lamina
