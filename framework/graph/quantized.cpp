#include "framework/graph/quantized.hpp"

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

Value levels_of(Value codes) { return cast(codes, DType::f32) - IntegerLinear::zero_point; }

/// bf16 holds each level, and a float each sum of 1,024 of their products, so tensor cores are exact.
Value exact_sums(Value x, Value weight) {
  constexpr std::int64_t longest = 1024;
  const std::vector<Value> rows = split(cast(levels_of(x), DType::bf16), longest, 1);
  const std::vector<Value> filters = split(cast(levels_of(weight), DType::bf16), longest, 1);
  Value total = 0;
  for (std::size_t at = 0; at < rows.size(); ++at)
    total += cast(unrounded_linear(rows[at], filters[at]), DType::i32);
  return total;
}

}  // namespace

Quantized quantize_rows(Value matrix) {
  const Value x = cast(matrix, DType::f32);
  const Value scales = amax(abs(x), 1, true) / 127;
  const Value levels = clamp(round(x / where(scales > 0, scales, 1)), -127, 127);
  return {cast(levels + IntegerLinear::zero_point, DType::u8), squeeze(scales, 1)};
}

Value dequantize(const Quantized& matrix, DType dtype) {
  Trace& trace = Trace::current();
  const Value reals = cast(levels_of(matrix.codes) * unsqueeze(matrix.scales, 1), dtype);
  trace.step.quantized.emplace(trace.id(reals), matrix);
  return reals;
}

std::optional<Quantized> find_quantized(Value x) {
  const Trace& trace = Trace::current();
  const auto found = trace.step.quantized.find(trace.id(x));
  return found != trace.step.quantized.end() ? std::optional(found->second) : std::nullopt;
}

Value integer_linear(Value x, const Quantized& weight) {
  const Quantized rows = quantize_rows(x);
  const Value sums = composite(IntegerLinear{}, {rows.codes, unsqueeze(weight.codes, 0)},
                               {exact_sums(rows.codes, weight.codes)});
  const Value y = cast(sums, DType::f32) * unsqueeze(rows.scales, 1) * weight.scales;
  return elementwise(Fn::cast, DType::f32, {y}, [](Value, Value, int) -> Value {
    fail("gradient: none passes through a quantised layer; use the model that it was made from");
  });
}

}  // namespace lamina::detail
