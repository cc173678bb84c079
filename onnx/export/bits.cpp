// Opset 17 has no bitwise ops on signed integers, so they are written in exact arithmetic.

#include <cmath>

#include "onnx/export/emitter.hpp"

namespace lamina::detail::onnx {

std::string Emitter::bitwise(Fn function, DType dtype, const std::string& a, const std::string& b) {
  const int width = 8 * static_cast<int>(size_of(dtype));
  const auto powers = [&](int count, auto exponent) {
    std::vector<std::int64_t> table(count);
    for (int at = 0; at < count; ++at) table[at] = std::int64_t{1} << exponent(at);
    return constant(Tensor({count}, table).to(dtype));
  };
  const auto is_negative = [&](const std::string& x) { return add("Less", {x, number(0, dtype)}); };

  if (function == Fn::shift_left || function == Fn::shift_right) {
    const std::string all = number(width, dtype);
    const std::string count = add("Where", {is_negative(b), all, add("Min", {b, all})});
    // In two halves, since the whole power may not fit.
    std::string shifted = a;
    for (const int odd : {0, 1}) {
      const std::string factor =
          add("Gather", {powers(width + 1, [=](int at) { return (at + odd) / 2; }), count});
      shifted =
          formula(function == Fn::shift_left ? Fn::multiply : Fn::floor_divide, dtype, {shifted, factor});
    }
    return shifted;
  }

  // All bits but the sign's go along a new last axis. They are summed 31 at a time, as runtimes may sum in
  // double.
  const std::string last = sizes(Ints{-1});
  std::string both = add("Where", {add("And", {is_negative(a), is_negative(b)}),
                                   number(-std::ldexp(1, width - 1), dtype), number(0, dtype)});
  for (int first = 0; first < width - 1; first += 31) {
    const std::string places = powers(std::min(31, width - 1 - first), [=](int at) { return first + at; });
    const auto bits = [&](const std::string& x) {
      return add("Mod",
                 {formula(Fn::floor_divide, dtype, {add("Unsqueeze", {x, last}), places}), number(2, dtype)});
    };
    const std::string terms = add("Mul", {add("Mul", {bits(a), bits(b)}), places});
    both = add("Add", {both, add("ReduceSum", {terms, last}, {{"keepdims", std::int64_t{0}}})});
  }
  if (function == Fn::bit_and) return both;
  return add("Add", {function == Fn::bit_or ? a : add("Sub", {a, both}), add("Sub", {b, both})});
}

}  // namespace lamina::detail::onnx
