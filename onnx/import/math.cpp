// Element-wise ops and reductions.

#include <cmath>
#include <numbers>

#include <lamina/graph/activations.hpp>

#include "framework/core/bytes.hpp"
#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

template <Value (*function)(Value)>
Outputs unary(Call& call) {
  return function(call[0]);
}

/// As in `plus_bias`, a weight or a number doesn't widen a half.
template <auto function>
Outputs binary(Call& call) {
  const Value a = call[0], b = call[1], y = function(a, b);
  const auto is_stored = [&](int input) { return std::holds_alternative<Stored>(call.operand(input)); };
  const DType computed = is_half(a.dtype()) && is_stored(1) ? a.dtype()
                         : is_stored(0)                     ? b.dtype()
                                                            : y.dtype();
  return is_half(computed) && is_real(y.dtype()) ? cast(y, computed) : y;
}

template <auto function>
Outputs variadic(Call& call) {
  Value y = call[0];
  for (std::size_t input = 1; input < call.inputs(); ++input) y = function(y, call[input]);
  return y;
}

Value is_nan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)

/// A float can't hold every integer.
Value exact_real(Value x) { return is_real(x.dtype()) ? x : cast(x, DType::f64); }

Value divided(Value a, Value b) {
  if (is_real(a.dtype()) || is_real(b.dtype())) return a / b;
  const Value top = cast(a, DType::i64), bottom = cast(b, DType::i64),
              by_zero = amax(cast(b == 0, DType::i32));
  if (const std::optional<Tensor> known = evaluate(by_zero); !known || known->item() != 0)
    Trace::current().refuse(by_zero, "an integer was divided by zero");
  // The processor traps on both: the lowest integer has no opposite.
  const Value safe = where(bottom == 0 || bottom == -1, 1, bottom);
  return cast(elementwise(Fn::divide, DType::i64, {top, safe}) * where(bottom == -1, -1, 1), a.dtype());
}

Outputs modulo(Call& call) {
  const Value a = call[0], b = call[1];
  if (is_real(a.dtype())) return call.flag("fmod") ? sign(a) * (abs(a) % abs(b)) : a % b;
  const Value rest = a - divided(a, b) * b;
  return call.flag("fmod") ? rest : where(rest != 0 && (rest < 0) != (b < 0), rest + b, rest);
}

Outputs multiplied(Call& call) {
  const bool is_square = Trace::current().id(call[0]) == Trace::current().id(call[1]);
  return is_square ? Outputs(square(call[0])) : binary<std::multiplies<>{}>(call);
}

Outputs power(Call& call) {
  const Value x = call[0], exponent = call[1];
  if (!is_real(x.dtype())) return cast(pow(exact_real(x), exponent), x.dtype());
  const std::optional<Tensor> known = exponent.shape().rank() == 0 ? evaluate(exponent) : std::nullopt;
  if (known && known->item() == 2) return square(x);
  return known && known->item() == 3 ? x * square(x) : pow(x, exponent);
}

Outputs clip(Call& call) {
  const Value x = call[0], raised = call.has(1) ? where(x < call[1], call[1], x) : x;
  return cast(call.has(2) ? where(raised > call[2], call[2], raised) : raised, x.dtype());
}

Outputs converted(Call& call, DType dtype) {
  call.flag("saturate");  // it concerns 8-bit floats
  const Value x = call[0];
  return is_real(dtype) && is_real(x.dtype()) ? with_float_range(x) : cast(x, call.frame.computed(dtype));
}

Outputs is_infinite(Call& call) {
  const Value x = call[0];
  return (x == HUGE_VAL && call.flag("detect_positive", true)) ||
         (x == -HUGE_VAL && call.flag("detect_negative", true));
}

Value hard_sigmoid(Value x, double slope, double offset) { return clamp(x * slope + offset, 0, 1); }

/// Reduces `before(x)` and gives `after` of that. Opset 18 moved the axes from an attribute to an input.
template <Value (*reduce)(Value, const Axes&, bool), Value (*before)(Value) = widened,
          Value (*after)(Value) = widened>
Outputs reduction(Call& call) {
  const Value x = call[0];
  std::vector<int> axes = call.has(1) ? call.axes(1) : call.list("axes");
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = first_numbers(x.shape().rank());
  return cast(after(reduce(before(x), axes, call.flag("keepdims", true))), x.dtype());
}

template <Value (*find)(Value, int, bool)>
Outputs position(Call& call) {
  const Value x = call[0];
  const int axis = call.integer("axis", 0);
  const bool keep = call.flag("keepdims", true);
  return call.flag("select_last_index") ? (x.shape()[axis] - 1) - find(flip(x, axis), axis, keep)
                                        : find(x, axis, keep);
}

Outputs cumulative_sum(Call& call) {
  const int axis = small(call.only_integer(1));
  const auto turned = [is_reverse = call.flag("reverse"), axis](Value x) {
    return is_reverse ? flip(x, axis) : x;
  };
  const Value x = turned(call[0]);
  return cast(turned(cumsum(call.flag("exclusive") ? pad(x, axis, 1, -1) : x, axis)), x.dtype());
}

}  // namespace

Importers math_importers() {
  return {
      {"Abs", unary<abs>},
      {"Atan", [](Call& c) -> Outputs { return atan2(c[0], 1); }},
      {"Ceil", unary<ceil>},
      {"Cos", unary<cos>},
      {"Erf", unary<erf>},
      {"Exp", unary<exp>},
      {"Floor", unary<floor>},
      {"Log", unary<log>},
      {"Neg", [](Call& c) -> Outputs { return -c[0]; }},
      {"Not", [](Call& c) -> Outputs { return !c[0]; }},
      {"Relu", unary<relu>},
      {"Round", unary<round>},
      {"Sigmoid", unary<sigmoid>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sqrt", unary<sqrt>},
      {"Tanh", unary<tanh>},
      {"Add", binary<std::plus<>{}>},
      {"Sub", binary<std::minus<>{}>},
      {"Mul", multiplied},
      {"Div", binary<divided>},
      {"Equal", binary<std::equal_to<>{}>},
      {"Less", binary<std::less<>{}>},
      {"LessOrEqual", binary<std::less_equal<>{}>},
      {"Greater", binary<std::greater<>{}>},
      {"GreaterOrEqual", binary<std::greater_equal<>{}>},
      {"And", binary<std::logical_and<>{}>},
      {"Or", binary<std::logical_or<>{}>},
      {"Xor", binary<std::not_equal_to<>{}>},
      {"Max", variadic<maximum>},
      {"Min", variadic<minimum>},
      {"Sum", variadic<std::plus<>{}>},
      {"Mod", modulo},
      {"Pow", power},
      {"Clip", clip},
      {"IsInf", is_infinite},
      {"IsNaN", [](Call& c) -> Outputs { return is_nan(c[0]); }},
      {"Mean", [](Call& c) -> Outputs { return variadic<std::plus<>{}>(c).all[0] / c.inputs(); }},
      {"Reciprocal", [](Call& c) -> Outputs { return 1 / c[0]; }},
      {"Tan", unary<tan>},
      {"Where", [](Call& c) -> Outputs { return where(c[0], c[1], c[2]); }},
      {"Cast", [](Call& c) -> Outputs { return converted(c, dtype_of_code(c.integer("to"))); }},
      {"CastLike", [](Call& c) -> Outputs { return converted(c, c[1].dtype()); }},
      {"Elu", [](Call& c) -> Outputs { return elu(c[0], c.real("alpha", 1)); }},
      {"Gelu",
       [](Call& c) -> Outputs { return gelu(c[0], {c.choice("approximate", {"none", "tanh"}) == "tanh"}); }},
      {"HardSigmoid",
       [](Call& c) -> Outputs { return hard_sigmoid(c[0], c.real("alpha", 0.2F), c.real("beta", 0.5F)); }},
      {"HardSwish", [](Call& c) -> Outputs { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
      {"LeakyRelu", [](Call& c) -> Outputs { return leaky_relu(c[0], c.real("alpha", 0.01F)); }},
      {"Mish", [](Call& c) -> Outputs { return c[0] * tanh(softplus(c[0])); }},
      {"PRelu", [](Call& c) -> Outputs { return where(c[0] > 0, c[0], c[0] * c[1]); }},
      {"Selu",
       [](Call& c) -> Outputs {
         return c.real("gamma", 1.05070102F) * elu(c[0], c.real("alpha", 1.67326319F));
       }},
      {"Softplus", [](Call& c) -> Outputs { return softplus(c[0]); }},
      {"Softsign", [](Call& c) -> Outputs { return c[0] / (1 + abs(c[0])); }},
      {"Softmax", [](Call& c) -> Outputs { return softmax(c[0], c.integer("axis", -1)); }},
      {"LogSoftmax", [](Call& c) -> Outputs { return log_softmax(c[0], c.integer("axis", -1)); }},
      {"ReduceSum", reduction<sum>},
      {"ReduceMean", reduction<mean, exact_real>},
      {"ReduceMax", reduction<amax>},
      {"ReduceMin", reduction<amin>},
      {"ReduceProd", reduction<prod>},
      {"ReduceL1", reduction<sum, abs>},
      {"ReduceL2", reduction<norm, exact_real>},
      {"ReduceLogSum", reduction<sum, widened, log>},
      {"ReduceLogSumExp", reduction<logsumexp>},
      {"ReduceSumSquare", reduction<sum, square>},
      {"ArgMax", position<argmax>},
      {"ArgMin", position<argmin>},
      {"CumSum", cumulative_sum},
  };
}

}  // namespace lamina::detail::onnx
