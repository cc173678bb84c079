#pragma once

// The operations on `Value`s. Names, broadcasting and gradients are PyTorch's. Axes count the batch,
// and count from the end when negative.

#include <concepts>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <lamina/graph/require.hpp>
#include <lamina/graph/value.hpp>

namespace lamina {

/// One axis or several: `1` or `{0, 2, 3}`.
struct Axes {
  Axes(int axis) : list{axis} {}
  template <std::same_as<bool> Keep>
  Axes(Keep) = delete;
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
/// As in Python, with the sign of `b`. Dividing integers by zero is an error, as an index out of range is.
Value operator%(Value a, Value b);
/// The quotient that goes with it. No gradient flows through it.
Value floor_divide(Value a, Value b);
/// On integers and booleans.
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator~(Value x);
Value operator<<(Value a, Value count);
Value operator>>(Value a, Value count);
/// These give `a` a new value, and change nothing that was computed from the old one.
inline Value& operator+=(Value& a, Value b) { return a = a + b; }
inline Value& operator-=(Value& a, Value b) { return a = a - b; }
inline Value& operator*=(Value& a, Value b) { return a = a * b; }
inline Value& operator/=(Value& a, Value b) { return a = a / b; }
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value operator!(Value x);
/// `a` where `condition` holds, else `b`.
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
Value expm1(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value atan2(Value y, Value x);
Value tanh(Value x);
Value abs(Value x);
Value sign(Value x);
Value floor(Value x);
Value ceil(Value x);
/// Halves go to the even neighbour.
Value round(Value x);
/// The gradient passes where `x` is from `low` to `high`, both included.
Value clamp(Value x, Value low, Value high);
Value relu(Value x);
Value sigmoid(Value x);
/// `x` in another element type.
Value cast(Value x, DType dtype);
/// `x`, through which no gradient flows.
Value detach(Value x);

// Reductions: over everything, or over `axes`, which stay as size 1 if `keep` is set.
Value sum(Value x);
Value sum(Value x, const Axes& axes, bool keep = false);
Value mean(Value x);
Value mean(Value x, const Axes& axes, bool keep = false);
Value prod(Value x);
Value prod(Value x, const Axes& axes, bool keep = false);
/// The sums of the entries of `axis` up to each.
Value cumsum(Value x, int axis);
/// Tied elements share the gradient.
Value amax(Value x);
Value amax(Value x, const Axes& axes, bool keep = false);
Value amin(Value x);
Value amin(Value x, const Axes& axes, bool keep = false);
/// The position of the first largest element.
Value argmax(Value x, int axis, bool keep = false);
Value argmin(Value x, int axis, bool keep = false);
/// The sample variance, which divides by one less than the count.
Value var(Value x);
Value var(Value x, const Axes& axes, bool keep = false);
/// The Euclidean norm. Its gradient at 0 is 0, and no square overflows or underflows on the way.
Value norm(Value x);
Value norm(Value x, const Axes& axes, bool keep = false);
Value logsumexp(Value x, const Axes& axes, bool keep = false);
Value log_softmax(Value x, int axis);
Value softmax(Value x, int axis);

// Shapes.
/// `value` in every element.
Value full(const Shape& shape, double value, DType dtype = DType::f32);
/// 0, 1, ..., `count` - 1.
Value arange(std::int64_t count, DType dtype = DType::i32);
/// One size may be -1: whatever is left.
Value reshape(Value x, const Shape& shape);
/// Axis `i` of the result is axis `order[i]` of `x`.
Value permute(Value x, const Axes& order);
/// Swaps two axes.
Value transpose(Value x, int axis_a, int axis_b);
/// Repeats `x` along its axes of size 1, and along new ones in front.
Value broadcast_to(Value x, const Shape& shape);
/// Every `step`-th entry of `axis` from `begin` up to, not including, `end`.
Value slice(Value x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
/// Adds entries of `value` at both ends of `axis`. A negative amount crops.
Value pad(Value x, int axis, std::int64_t before, std::int64_t after, double value = 0);
/// Reverses the entries along `axes`.
Value flip(Value x, const Axes& axes);
/// Moves the entries of `axis` on by `shift`, and those past its end to its start.
Value roll(Value x, std::int64_t shift, int axis);
/// Joins parts along an `axis` that they have.
Value cat(const std::vector<Value>& parts, int axis);
/// Joins parts of one shape along a new `axis`.
Value stack(const std::vector<Value>& parts, int axis);
/// The opposite: each entry along `axis`, without that axis.
std::vector<Value> unbind(Value x, int axis);
/// Pieces of `size` along `axis`; the last may be shorter.
std::vector<Value> split(Value x, std::int64_t size, int axis);
/// Pieces of these sizes, which add up to that of the axis.
std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes, int axis);
/// One entry of `axis`, without that axis.
Value select(Value x, int axis, std::int64_t index);
/// `x` with a new `axis` of size 1.
Value unsqueeze(Value x, int axis);
/// `x` without `axis`, which must have size 1.
Value squeeze(Value x, int axis);

// Indexing. An index out of range is an error, and the step then changes no variable.
/// The entries of `axis` that the one-axis `indices` name.
Value index_select(Value x, int axis, Value indices);
/// For each of `indices`, which has the rank of `x`: the element of `x` at its place, but at that index
/// along `axis`.
Value gather(Value x, int axis, Value indices);
/// `x` with the elements of `source` (or one number) written where `gather` would read them. Of several
/// that go to one place, the last stays.
Value scatter(Value x, int axis, Value indices, Value source);
/// The same, but adds them, in a fixed order.
Value scatter_add(Value x, int axis, Value indices, Value source);
/// Integers with a new last axis, 1 at each index and 0 elsewhere.
Value one_hot(Value indices, std::int64_t classes);

/// What `topk` and `sort` give.
struct TopK {
  Value values;
  Value indices;
};
/// The `count` largest (or smallest) along `axis`, in order. Ties keep their order, and NaN is the largest.
TopK topk(Value x, std::int64_t count, int axis = -1, bool largest = true);
TopK sort(Value x, int axis = -1, bool descending = false);

/// The product of the last two axes; the others broadcast. It runs in the precision of the model that
/// calls it.
Value matmul(Value a, Value b);
/// `x` [..., in] times the transpose of `weight` [out, in].
Value linear(Value x, Value weight);
/// torch.einsum, such as `einsum("bij,bjk->bik", {a, b})`. It multiplies from left to right.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace lamina
