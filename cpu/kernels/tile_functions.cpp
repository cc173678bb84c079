#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <unsupported/Eigen/SpecialFunctions>

#include "cpu/kernels/simd.hpp"
#include "cpu/kernels/tile_ops.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

template <class Function>
auto with_tile_type(DType dtype, Function function) {
  return with_type(dtype, [&]<class T>(T) { return function(Held<T>{}); });
}

/// The value of type `To` nearest to `x`, as a tile holds it.
template <class To, class From>
Held<To> narrowed(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // C++ leaves NaN and huge reals undefined. They give the lowest integer, which no index check passes.
    using Wide = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr auto lowest = static_cast<From>(std::numeric_limits<Wide>::min());
    return static_cast<Held<To>>(static_cast<To>(static_cast<Wide>(std::abs(x) < -lowest ? x : lowest)));
  } else if constexpr (std::is_same_v<To, BFloat16> && std::is_same_v<From, float>) {
    // As its constructor rounds, but without leaving lanes of 32 bits.
    const auto bits = std::bit_cast<std::uint32_t>(x);
    return std::bit_cast<float>(std::isnan(x) ? 0x7fc00000U
                                              : (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U);
  } else {
    return static_cast<Held<To>>(static_cast<To>(x));
  }
}

template <Fn function>
struct Formula;
#define LAMINA_FORMULA(name, arity, cost)                                \
  template <>                                                            \
  struct Formula<Fn::name> {                                             \
    static auto of(auto... arguments) { return fn::name(arguments...); } \
  };
LAMINA_FUNCTIONS(LAMINA_FORMULA)
#undef LAMINA_FORMULA

template <Fn function, class First, class T>
[[gnu::always_inline]] inline auto value_of(const First* x, const T* y, const T* z, int i) {
  if constexpr (info(function).arity == 1) return Formula<function>::of(x[i]);
  if constexpr (info(function).arity == 2) return Formula<function>::of(x[i], y[i]);
  if constexpr (info(function).arity == 3) return Formula<function>::of(x[i], y[i], z[i]);
}

/// Functions that compilers leave scalar, and that Eigen has for whole vectors.
template <Fn function, class T>
constexpr bool by_vectors =
    function == Fn::exp ||
    (std::is_same_v<T, float> && (function == Fn::sigmoid || function == Fn::tanh || function == Fn::erf ||
                                  function == Fn::normal_cdf || function == Fn::log));

/// It needs no exponential that overflows or underflows, so it takes half of the instructions of Eigen's.
[[gnu::always_inline]] inline Vector<float> sigmoid_of(Vector<float> x) {
  const auto all = [](float number) { return simd::broadcast(number); };
  const Vector<float> power = x < -88 ? all(88) : x > 30 ? all(-30) : -x;
  // e^power = 2^n e^rest. Adding this rounds n, and leaves the exponent of 2^n in the lowest bits.
  constexpr float shift = 0x1.8p23F + 127;
  const Vector<float> shifted = simd::multiply_add(power, all(std::numbers::log2e_v<float>), all(shift));
  const Vector<float> n = shifted - shift;
  const Vector<float> rest =
      simd::multiply_add(n, all(2.12194440e-4F), simd::multiply_add(n, all(-0.693359375F), power));
  // Interpolated at Chebyshev's points, to within 1e-08.
  Vector<float> series = all(0.0013926375F);
  for (const float factor : {0.008363173F, 0.041666552F, 0.16666578F, 0.5F, 1.0F, 1.0F})
    series = simd::multiply_add(series, rest, all(factor));
  const auto scale = std::bit_cast<Vector<float>>(std::bit_cast<Vector<std::uint32_t>>(shifted) << 23);
  return 1 / simd::multiply_add(series, scale, all(1));
}

template <Fn function, class T>
[[gnu::always_inline]] inline Vector<T> of_vector(Vector<T> x) {
  if constexpr (function == Fn::sigmoid) return sigmoid_of(x);
  if constexpr (function == Fn::normal_cdf)
    return 0.5F + 0.5F * of_vector<Fn::erf, T>(x * (std::numbers::sqrt2_v<T> / 2));
  Eigen::Array<T, lanes<T>, 1> array;
  simd::store(array.data(), x);
  if constexpr (function == Fn::exp) array = array.exp();
  if constexpr (function == Fn::tanh) array = array.tanh();
  if constexpr (function == Fn::erf) array = array.erf().min(1).max(-1);
  if constexpr (function == Fn::log) array = array.log();
  const Vector<T> y = simd::load(array.data());
  if constexpr (function != Fn::tanh && function != Fn::erf) return y;
  // Eigen clamps the arguments of these two, which would lose a NaN, and on ARM never reach 1.
  const Vector<T> one = simd::broadcast(T{1});
  return x > 9 ? one : x < -9 ? -one : x >= -9 ? y : x;
}

template <class Function>
[[gnu::always_inline]] inline void each_element(int count, Function function) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int i = 0; i < count; ++i) function(i);
}

template <Fn function, class T, class Result, class First>
[[gnu::always_inline]] inline void apply_block(Held<Result>* result, const First* x, const T* y, const T* z,
                                               int count) {
  if constexpr (by_vectors<function, T> && std::is_same_v<T, Result>) {
    int at = 0;
    for (; at + lanes<T> <= count; at += lanes<T>)
      simd::store(result + at, of_vector<function, T>(simd::load(x + at)));
    if (at == count) return;
    // A short vector is made whole, so that an element's bits don't depend on its place in the tile.
    std::array<T, lanes<T>> whole{};
    std::copy(x + at, x + count, whole.begin());
    simd::store(whole.data(), of_vector<function, T>(simd::load(whole.data())));
    std::copy_n(whole.begin(), count - at, result + at);
  } else {
    each_element(count, [=](int i) { result[i] = narrowed<Result>(value_of<function>(x, y, z, i)); });
  }
}

template <Fn inner, Fn outer, int side>
[[gnu::always_inline]] inline void chain_block(float* result, const float* x, const float* y, const float* z,
                                               int count) {
  each_element(count, [=](int i) {
    const float first = value_of<inner>(x, y, z, i);
    result[i] = value_of<outer>(side == 0 ? &first : z + i, side == 0 ? z + i : &first, z, 0);
  });
}

template <auto block, class Result, class First, class T>
void apply(void* out, const std::array<Operand, 3>& arguments, int count) {
  const auto [a, b, c] = arguments;
  auto* result = static_cast<Result*>(out);
  const auto* x = static_cast<const First*>(a.values);
  const auto* y = static_cast<const T*>(b.values);
  const auto* z = static_cast<const T*>(c.values);
  for (; count >= block_size;
       count -= block_size, result += block_size, x += a.step, y += b.step, z += c.step)
    block(result, x, y, z, block_size);
  if (count > 0) block(result, x, y, z, count);
}

/// What optimizers and normalisations are made of.
constexpr std::array chainable{Fn::add,    Fn::subtract, Fn::multiply, Fn::divide,
                               Fn::square, Fn::sqrt,     Fn::relu};

/// Only the pairs of types that graphs can hold are compiled.
template <Fn function, class T, class Result>
constexpr bool occurs() {
  if (function == Fn::cast) return true;
  if (function >= Fn::less && function <= Fn::either) return std::is_same_v<Result, bool>;
  if (function == Fn::uniform) return std::is_same_v<T, std::int64_t> && std::is_same_v<Result, float>;
  if (function == Fn::mix || function == Fn::shuffle)
    return std::is_same_v<T, std::int64_t> && std::is_same_v<Result, T>;
  if (!std::is_same_v<T, Held<Result>>) return false;
  if (function >= Fn::bit_and && function <= Fn::shift_right) return std::is_integral_v<T>;
  return std::is_floating_point_v<T> || info(function).cost < 8 || function == Fn::remainder ||
         function == Fn::floor_divide;
}

template <Fn function>
Apply apply_op(DType operands, DType result) {
  return with_tile_type(operands, [&]<class T>(T) {
    return with_type(result, []<class Result>(Result) -> Apply {
      using First = std::conditional_t<function == Fn::where, std::int32_t, T>;
      if constexpr (occurs<function, T, Result>())
        return apply<apply_block<function, T, Result, First>, Held<Result>, First, T>;
      return nullptr;
    });
  });
}

template <Fn combine, class Element>
Reducer reducer_op() {
  using T = Held<Element>;
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;
  const auto each = [](Tile& accumulators, const void* values, int count) {
    Total* __restrict total = accumulators.as<Total>();
    for (int i = 0; i < count; ++i)
      total[i] = Formula<combine>::of(total[i], Total{static_cast<const T*>(values)[i]});
  };
  const auto all = [](Tile& accumulators, int at, const void* values, int first, int count) {
    constexpr int ways = 16;
    const T* value = static_cast<const T*>(values) + first;
    Total total = accumulators.as<Total>()[at];
    int done = 0;
    if (count >= 2 * ways && combine != Fn::add) {
      // An extreme needs no wider type, and compilers don't vectorise its test for NaN.
      Vector<T> best = simd::load(value);
      for (done = lanes<T>; done + lanes<T> <= count; done += lanes<T>) {
        const Vector<T> x = simd::load(value + done);
        best = (combine == Fn::maximum ? x > best : x < best) ? x : best;
        best = x == x ? best : x;  // NOLINT(misc-redundant-expression)
      }
      for (int lane = 0; lane < lanes<T>; ++lane) total = Formula<combine>::of(total, Total{best[lane]});
    } else if (count >= 2 * ways) {
      std::array<Total, ways> partial;
      std::copy_n(value, ways, partial.begin());
      for (done = ways; done + ways <= count; done += ways) {
        for (int i = 0; i < ways; ++i) partial[i] = Formula<combine>::of(partial[i], Total{value[done + i]});
      }
      for (const Total part : partial) total = Formula<combine>::of(total, part);
    }
    for (; done < count; ++done) total = Formula<combine>::of(total, Total{value[done]});
    accumulators.as<Total>()[at] = total;
  };
  const auto finish = [](Tile& accumulators, int period, int count) {
    Total* total = accumulators.as<Total>();
    for (int i = count - 1; i >= period; --i)
      total[i - period] = Formula<combine>::of(total[i - period], total[i]);
    std::array<T, tile_capacity> converted;
    for (int i = 0; i < period; ++i) converted[i] = narrowed<Element>(static_cast<T>(total[i]));
    std::memcpy(accumulators.as(), converted.data(), period * sizeof(T));
  };
  return {each, all, finish};
}

}  // namespace

Apply apply_op(Fn function, DType operands, DType result) {
#define LAMINA_CHOOSER(name, arity, cost) apply_op<Fn::name>,
  constexpr std::array choosers{LAMINA_FUNCTIONS(LAMINA_CHOOSER)};
#undef LAMINA_CHOOSER
  return choosers.at(static_cast<std::size_t>(function))(operands, result);
}

Apply chain_op(Fn inner, Fn outer, int side) {
  constexpr int count = chainable.size();
  constexpr auto chains = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Apply, sizeof...(I)>{
        apply<chain_block<chainable[I / 2 / count], chainable[I / 2 % count], I % 2>, float, float,
              float>...};
  }(std::make_integer_sequence<int, 2 * count * count>());
  const auto place = [](Fn function) { return std::ranges::find(chainable, function) - chainable.begin(); };
  return std::max(place(inner), place(outer)) < count
             ? chains.at(2 * (place(inner) * count + place(outer)) + side)
             : nullptr;
}

void fill(Tile& out, Number number, DType dtype, int count) {
  with_tile_type(dtype, [&]<class T>(T) {
    std::fill_n(out.as<T>(), count,
                is_real(dtype) ? static_cast<T>(number.real) : static_cast<T>(number.integer));
  });
}

Reducer reducer_op(Fn combine, DType dtype) {
  return with_type(dtype, [&]<class T>(T) {
    if (combine == Fn::add) return reducer_op<Fn::add, T>();
    return combine == Fn::maximum ? reducer_op<Fn::maximum, T>() : reducer_op<Fn::minimum, T>();
  });
}

}  // namespace lamina::detail::cpu
