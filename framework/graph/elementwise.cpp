#include <algorithm>
#include <numbers>
#include <optional>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

bool is_weak(Value x) { return node_of(x).weak; }
DType default_real() { return Trace::current().step.real.value_or(DType::f32); }

/// The widest type among `operands`. A number only decides between booleans, integers and reals,
/// unless there is nothing but numbers.
DType common_type(const std::vector<Value>& operands, bool among_numbers) {
  DType widest = DType::boolean;
  DType widest_number = DType::boolean;
  for (const Value x : operands) {
    DType& dtype = is_weak(x) ? widest_number : widest;
    dtype = promoted(dtype, x.dtype());
  }
  if (among_numbers) return widest_number;
  if (is_real(widest_number) && !is_real(widest)) return default_real();
  if (widest == DType::boolean && widest_number != DType::boolean) widest = DType::i32;
  // A number that the type can't hold widens it, rather than wrapping.
  for (const Value x : operands) {
    const auto* number =
        is_weak(x) && !is_real(widest) ? std::get_if<Number>(&node_of(x).attribute) : nullptr;
    while (number != nullptr && number->converted(DType::i64, widest) != *number)
      widest = widest < DType::i32 ? DType::i32 : DType::i64;
  }
  return widest;
}

Value convert(Value x, DType dtype, bool weak) {
  const Node& node = node_of(x);
  if (node.dtype == dtype && node.weak == weak) return x;
  return Trace::current().add({.op = Op::elementwise,
                               .dtype = dtype,
                               .shape = node.shape,
                               .attribute = Fn::cast,
                               .backward = [](Value g, Value, int) { return g; },
                               .weak = weak},
                              {x});
}

/// Numbers beside a half stay float, as in PyTorch.
Value operand_as(Value x, DType dtype) { return convert(x, is_weak(x) ? widened(dtype) : dtype, is_weak(x)); }

Value arithmetic(Fn function, std::vector<Value> inputs, Backward backward) {
  DType dtype = common_type(inputs, std::ranges::all_of(inputs, is_weak));
  if (dtype == DType::boolean && function != Fn::maximum && function != Fn::minimum) dtype = DType::i32;
  for (Value& x : inputs) x = operand_as(x, dtype);
  return elementwise(function, dtype, std::move(inputs), std::move(backward));
}

Value real_arithmetic(Fn function, std::vector<Value> inputs, Backward backward) {
  if (std::ranges::none_of(inputs, [](Value x) { return is_real(x.dtype()); })) {
    for (Value& x : inputs) x = is_weak(x) ? convert(x, DType::f64, true) : as_real(x);
  }
  return arithmetic(function, std::move(inputs), std::move(backward));
}

Value division(Fn function, Value a, Value b, Backward backward) {
  const auto* number = std::get_if<Number>(&node_of(b).attribute);
  if (!is_real(a.dtype()) && !is_real(b.dtype()) && (number == nullptr || number->integer == 0))
    Trace::current().refuse(b == 0, "an integer was divided by zero");
  return arithmetic(function, {a, b}, std::move(backward));
}

Value bitwise(const char* op, Fn function, Value a, Value b) {
  if (is_real(a.dtype()) || is_real(b.dtype()))
    fail("{}: takes integers or booleans, but got {} and {}", op, a.dtype(), b.dtype());
  const Value bits = arithmetic(function, {a, b}, {});
  // A C++ bool arrives as the number 0 or 1.
  const auto is_truth = [](Value x) {
    const auto* number = std::get_if<Number>(&node_of(x).attribute);
    return x.dtype() == DType::boolean || (is_weak(x) && number != nullptr && number->integer >> 1 == 0);
  };
  const bool are_truths =
      is_truth(a) && is_truth(b) && !(is_weak(a) && is_weak(b)) && function <= Fn::bit_xor;
  return are_truths ? cast(bits, DType::boolean) : bits;
}

Value comparison(Fn function, Value a, Value b) {
  const DType dtype = common_type({a, b}, is_weak(a) && is_weak(b));
  return elementwise(function, DType::boolean, {operand_as(a, dtype), operand_as(b, dtype)});
}

Value truth(Value x) { return convert(x, DType::boolean, is_weak(x)); }

/// The gradient of the larger of `mine` and `other`; a tie halves it.
Value split_at_ties(Value g, Value mine, Value other) {
  return where(mine == other, g * 0.5, where(mine < other, 0, g));
}

}  // namespace

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b, int exempt) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -1 - exempt; axis >= -std::min(a.rank(), b.rank()); --axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1)
      fail("{}: the operands {} and {} don't broadcast", op, a, b);
    result[axis] = std::max(a[axis], b[axis]);
  }
  return result;
}

Value elementwise(Fn function, DType dtype, std::vector<Value> inputs, Backward backward) {
  const bool weak = std::ranges::all_of(inputs, is_weak);
  Shape shape;
  for (const Value x : inputs) shape = broadcast_shapes(info(function).name, shape, x.shape());
  for (Value& x : inputs) x = broadcast_to(x, shape);
  return Trace::current().add({Op::elementwise, dtype, shape, {}, function, std::move(backward), weak},
                              inputs);
}

Value as_real(Value x) { return is_real(x.dtype()) ? x : cast(x, default_real()); }
Value widened(Value x) { return is_half(x.dtype()) ? cast(x, DType::f32) : x; }
Value with_float_range(Value x) { return x.dtype() == DType::f16 ? widened(x) : x; }

Value quotient(Value a, std::int64_t divisor) { return arithmetic(Fn::divide, {a, divisor}, {}); }
Value mix(Value key, Value counter) { return elementwise(Fn::mix, DType::i64, {key, counter}); }
Value shuffle(Value index, std::int64_t count, Value key) {
  return elementwise(Fn::shuffle, DType::i64, {index, count, key});
}
Value uniform(Value key, const Shape& shape) {
  return elementwise(Fn::uniform, DType::f32, {key, reshape(arange(shape.size(), DType::i64), shape)});
}

}  // namespace detail

using detail::arithmetic;
using detail::bitwise;
using detail::comparison;
using detail::elementwise;
using detail::Fn;
using detail::real_arithmetic;
using detail::split_at_ties;
using detail::truth;

Value cast(Value x, DType dtype) { return detail::convert(x, dtype, false); }
Value detach(Value x) { return elementwise(Fn::cast, x.dtype(), {x}); }

Value operator+(Value a, Value b) {
  return arithmetic(Fn::add, {a, b}, [](Value g, Value, int) { return g; });
}
Value operator-(Value a, Value b) {
  return arithmetic(Fn::subtract, {a, b}, [](Value g, Value, int which) { return which == 0 ? g : -g; });
}
Value operator*(Value a, Value b) {
  return arithmetic(Fn::multiply, {a, b},
                    [=](Value g, Value, int which) { return g * (which == 0 ? b : a); });
}
Value operator/(Value a, Value b) {
  return real_arithmetic(Fn::divide, {a, b},
                         [=](Value g, Value y, int which) { return which == 0 ? g / b : -(g * y) / b; });
}
Value operator-(Value x) {
  return arithmetic(Fn::negate, {x}, [](Value g, Value, int) { return -g; });
}

Value operator%(Value a, Value b) {
  return detail::division(Fn::remainder, a, b, [=](Value g, Value, int which) {
    return which == 0 ? g : -g * floor_divide(a, b);
  });
}
Value floor_divide(Value a, Value b) { return detail::division(Fn::floor_divide, a, b, {}); }

Value operator&(Value a, Value b) { return bitwise("&", Fn::bit_and, a, b); }
Value operator|(Value a, Value b) { return bitwise("|", Fn::bit_or, a, b); }
Value operator^(Value a, Value b) { return bitwise("^", Fn::bit_xor, a, b); }
Value operator<<(Value a, Value count) { return bitwise("<<", Fn::shift_left, a, count); }
Value operator>>(Value a, Value count) { return bitwise(">>", Fn::shift_right, a, count); }
Value operator~(Value x) {
  return x.dtype() == DType::boolean ? !x : bitwise("~", Fn::bit_xor, x, x.dtype() == DType::u8 ? 255 : -1);
}

Value operator<(Value a, Value b) { return comparison(Fn::less, a, b); }
Value operator<=(Value a, Value b) { return comparison(Fn::less_equal, a, b); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value operator==(Value a, Value b) { return comparison(Fn::equal, a, b); }
Value operator!=(Value a, Value b) { return comparison(Fn::not_equal, a, b); }
Value operator&&(Value a, Value b) { return elementwise(Fn::both, DType::boolean, {truth(a), truth(b)}); }
Value operator||(Value a, Value b) { return elementwise(Fn::either, DType::boolean, {truth(a), truth(b)}); }
Value operator!(Value x) { return x == 0; }

Value where(Value condition, Value a, Value b) {
  const DType dtype =
      detail::common_type({a, b}, std::ranges::all_of(std::array{condition, a, b}, detail::is_weak));
  return elementwise(Fn::where, dtype,
                     {truth(condition), detail::operand_as(a, dtype), detail::operand_as(b, dtype)},
                     [=](Value g, Value, int which) {
                       return which == 1 ? where(condition, g, 0) : where(condition, 0, g);
                     });
}
Value maximum(Value a, Value b) {
  return arithmetic(Fn::maximum, {a, b}, [=](Value g, Value, int which) {
    return which == 0 ? split_at_ties(g, a, b) : split_at_ties(g, b, a);
  });
}
Value minimum(Value a, Value b) {
  return arithmetic(Fn::minimum, {a, b}, [=](Value g, Value, int which) {
    return which == 0 ? split_at_ties(g, b, a) : split_at_ties(g, a, b);
  });
}
Value pow(Value base, Value exponent) {
  base = detail::with_float_range(base), exponent = detail::with_float_range(exponent);
  return real_arithmetic(Fn::pow, {base, exponent}, [=](Value g, Value y, int which) {
    if (which == 0) return where(exponent == 0, 0, g * exponent * pow(base, exponent - 1));
    return where(base == 0 && exponent >= 0, 0, g * y * log(base));
  });
}

Value square(Value x) {
  x = detail::with_float_range(x);
  return arithmetic(Fn::square, {x}, [=](Value g, Value, int) { return g * (x + x); });
}
Value sqrt(Value x) {
  return real_arithmetic(Fn::sqrt, {x}, [](Value g, Value y, int) { return g / (y + y); });
}
Value rsqrt(Value x) {
  return real_arithmetic(Fn::rsqrt, {detail::with_float_range(x)},
                         [](Value g, Value y, int) { return g * (-0.5 * y * square(y)); });
}
Value exp(Value x) {
  return real_arithmetic(Fn::exp, {detail::with_float_range(x)}, [](Value g, Value y, int) { return g * y; });
}
Value log(Value x) {
  return real_arithmetic(Fn::log, {x}, [=](Value g, Value, int) { return g / x; });
}
Value log1p(Value x) {
  return real_arithmetic(Fn::log1p, {x}, [=](Value g, Value, int) { return g / (x + 1); });
}
Value expm1(Value x) {
  return real_arithmetic(Fn::expm1, {x}, [=](Value g, Value, int) { return g * exp(detail::widened(x)); });
}
Value erf(Value x) {
  return real_arithmetic(Fn::erf, {x}, [=](Value g, Value, int) {
    return g * (2 * std::numbers::inv_sqrtpi * exp(-square(detail::widened(x))));
  });
}
Value detail::normal_cdf(Value x) {
  return real_arithmetic(Fn::normal_cdf, {x}, [=](Value g, Value, int) {
    return g * (std::numbers::inv_sqrtpi / std::numbers::sqrt2 * exp(-0.5 * square(detail::widened(x))));
  });
}
Value sin(Value x) {
  return real_arithmetic(Fn::sin, {x}, [=](Value g, Value, int) { return g * cos(x); });
}
Value cos(Value x) {
  return real_arithmetic(Fn::cos, {x}, [=](Value g, Value, int) { return -(g * sin(x)); });
}
Value tan(Value x) {
  return real_arithmetic(Fn::tan, {x},
                         [](Value g, Value y, int) { return g * (1 + square(detail::widened(y))); });
}
Value atan2(Value y, Value x) {
  return real_arithmetic(Fn::atan2, {y, x}, [=](Value g, Value, int which) {
    const Value up = detail::widened(detail::as_real(y)), along = detail::widened(detail::as_real(x));
    const Value squared = square(up) + square(along);
    return g * (which == 0 ? along : -up) / where(squared == 0, 1, squared);
  });
}
Value tanh(Value x) {
  return real_arithmetic(Fn::tanh, {x},
                         [](Value g, Value y, int) { return g * (1 - square(detail::widened(y))); });
}
Value abs(Value x) {
  return arithmetic(Fn::abs, {x}, [=](Value g, Value, int) { return where(x < 0, -g, where(x > 0, g, 0)); });
}
Value sign(Value x) { return cast((x > 0) - (x < 0), x.dtype()); }
Value floor(Value x) { return is_real(x.dtype()) ? arithmetic(Fn::floor, {x}, {}) : x; }
Value ceil(Value x) { return is_real(x.dtype()) ? -floor(-x) : x; }
Value round(Value x) { return is_real(x.dtype()) ? arithmetic(Fn::round, {x}, {}) : x; }
Value clamp(Value x, Value low, Value high) {
  const Value raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}
Value relu(Value x) {
  return arithmetic(Fn::relu, {x}, [](Value g, Value y, int) { return where(y <= 0, 0, g); });
}
Value sigmoid(Value x) {
  return real_arithmetic(Fn::sigmoid, {x},
                         [](Value g, Value y, int) { return g * (y * (1 - detail::widened(y))); });
}

}  // namespace lamina
