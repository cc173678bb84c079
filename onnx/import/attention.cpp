// Exporters write attention as two products around a softmax. Given its name back, it runs as one kernel.

#include <cmath>

#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

Value input_of(Value x, int which) { return Trace::current().value(node_of(x).inputs[which]); }

/// `x` before it was converted from another real type.
Value unconverted(Value x) {
  while (node_of(x).is(Fn::cast) && is_real(input_of(x, 0).dtype())) x = input_of(x, 0);
  return x;
}

Value unexpanded(Value x) {
  while (node_of(x).op == Op::broadcast) x = input_of(x, 0);
  return x;
}

/// The constant that all of `x` equals.
std::optional<double> number_in(Value x) {
  x = unexpanded(x);
  const std::optional<Tensor> known = x.shape().size() == 1 ? evaluate(x) : std::nullopt;
  return known ? std::optional(known->item()) : std::nullopt;
}

/// Takes constant factors off `x`, and puts them into `scale`.
Value unscaled(Value x, double& scale) {
  for (x = unconverted(x); node_of(x).is(Fn::multiply) || node_of(x).is(Fn::divide);
       x = unconverted(input_of(x, 0))) {
    const std::optional<double> number = number_in(input_of(x, 1));
    if (!number) break;
    scale *= node_of(x).is(Fn::multiply) ? *number : 1 / *number;
  }
  return x;
}

}  // namespace

std::optional<Value> as_attention(Value weights, Value value) {
  // PyTorch turns the NaNs of a query that sees no key into zeros, as `attention` does.
  if (node_of(weights).is(Fn::where)) {
    const Node& test = node_of(input_of(weights, 0));
    const NodeId kept = node_of(weights).inputs[2];
    if (test.is(Fn::not_equal) && test.inputs[0] == kept && test.inputs[1] == kept &&
        number_in(input_of(weights, 1)) == 0)
      weights = input_of(weights, 2);
  }
  const auto* named = std::get_if<Composite>(&node_of(weights).attribute);
  if (named == nullptr || weights.shape().rank() != 4 ||
      named->name != Composite::Name(SoftmaxOverAxis{3, false}))
    return std::nullopt;
  Value scores = unconverted(input_of(weights, 0));
  AttentionOptions options;
  if (node_of(scores).is(Fn::add)) {
    options.mask = unexpanded(input_of(scores, 1));
    scores = input_of(scores, 0);
  } else if (node_of(scores).is(Fn::where) && number_in(input_of(scores, 2)) == -HUGE_VAL) {
    options.mask = unexpanded(input_of(scores, 0));
    scores = input_of(scores, 1);
  }
  double scale = 1;
  scores = unscaled(scores, scale);
  if (node_of(scores).op != Op::matmul || value.shape().erased(-1) != weights.shape().erased(2))
    return std::nullopt;
  Value query = unscaled(input_of(scores, 0), scale);
  const Value key = unscaled(input_of(scores, 1), scale);
  // The usual scale is attention's own, but for the rounding of the file's floats.
  scale *= std::sqrt(static_cast<double>(query.shape()[3]));
  if (!(std::abs(scale - 1) < 3e-7)) query *= scale;
  return transpose(
      attention(transpose(query, 1, 2), permute(key, {0, 3, 1, 2}), transpose(value, 1, 2), options), 1, 2);
}

}  // namespace lamina::detail::onnx
