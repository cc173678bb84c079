#include <Eigen/Core>
#include <algorithm>
#include <cstring>
#include <type_traits>
#include <unsupported/Eigen/SpecialFunctions>

#include "cpu/kernels/panels.hpp"
#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {
namespace {

template <class Function>
auto with_tile_type(DType dtype, Function function) {
  return with_type(dtype, [&]<class T>(T) { return function(Held<T>{}); });
}

/// The value of type `To` nearest to `x`, as a tile holds it.
template <class To, class From>
Held<To> narrowed(From x) {
  return static_cast<Held<To>>(static_cast<To>(x));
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

/// Functions that compilers leave scalar, and that Eigen has for whole vectors.
template <Fn function, class T>
constexpr bool by_vectors =
    function == Fn::exp || (std::is_same_v<T, float> && (function == Fn::sigmoid || function == Fn::tanh ||
                                                         function == Fn::erf || function == Fn::log));

template <Fn function, class T>
Vector<T> of_vector(Vector<T> x) {
  const auto all = simd::pset1<Vector<T>>;
  // Eigen clamps its arguments, which would lose a NaN.
  const auto or_nan = [&](Vector<T> y) { return simd::pselect(simd::pcmp_eq(x, x), y, x); };
  if constexpr (function == Fn::exp) return simd::pexp(x);
  if constexpr (function == Fn::sigmoid)
    return simd::pdiv(all(1), simd::padd(all(1), simd::pexp(simd::pnegate(x))));
  if constexpr (function == Fn::tanh) return or_nan(simd::generic_fast_tanh_float(x));
  if constexpr (function == Fn::erf)
    return or_nan(simd::pmax(all(-1), simd::pmin(all(1), simd::generic_fast_erf_float(x))));
  if constexpr (function == Fn::log) return simd::plog(x);
}

template <Fn function, class T, class Result, class First>
[[gnu::always_inline]] inline void apply_block(Held<Result>* result, const First* x, const T* y, const T* z,
                                               int count) {
  if constexpr (by_vectors<function, T> && std::is_same_v<T, Result>) {
    // A short block is made whole, so that an element's bits don't depend on its place in the tile.
    std::array<T, block_size> whole{};
    std::copy_n(x, count, whole.begin());
    for (int at = 0; at < count; at += lanes<T>)
      simd::pstoreu(&whole[at], of_vector<function, T>(simd::ploadu<Vector<T>>(&whole[at])));
    std::copy_n(whole.begin(), count, result);
  } else {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int i = 0; i < count; ++i) {
      if constexpr (info(function).arity == 1) result[i] = narrowed<Result>(Formula<function>::of(x[i]));
      if constexpr (info(function).arity == 2)
        result[i] = narrowed<Result>(Formula<function>::of(x[i], y[i]));
      if constexpr (info(function).arity == 3)
        result[i] = narrowed<Result>(Formula<function>::of(x[i], y[i], z[i]));
    }
  }
}

template <Fn function, class T, class Result>
void apply(void* out, const std::array<Operand, 3>& arguments, int count) {
  const auto [a, b, c] = arguments;
  auto* result = static_cast<Held<Result>*>(out);
  const auto* x = static_cast<const std::conditional_t<function == Fn::where, std::int32_t, T>*>(a.values);
  const auto* y = static_cast<const T*>(b.values);
  const auto* z = static_cast<const T*>(c.values);
  for (; count >= block_size;
       count -= block_size, result += block_size, x += a.step, y += b.step, z += c.step)
    apply_block<function, T, Result>(result, x, y, z, block_size);
  if (count > 0) apply_block<function, T, Result>(result, x, y, z, count);
}

/// Only the pairs of types that graphs can hold are compiled.
template <Fn function, class T, class Result>
constexpr bool occurs() {
  if (function == Fn::cast) return true;
  if (function >= Fn::less && function <= Fn::either) return std::is_same_v<Result, bool>;
  if (function == Fn::uniform) return std::is_same_v<T, std::int64_t> && std::is_same_v<Result, float>;
  if (function == Fn::mix || function == Fn::shuffle)
    return std::is_same_v<T, std::int64_t> && std::is_same_v<Result, T>;
  return std::is_same_v<T, Held<Result>> && (std::is_floating_point_v<T> || info(function).cost < 8);
}

template <Fn function>
Apply apply_op(DType operands, DType result) {
  return with_tile_type(operands, [&]<class T>(T) {
    return with_type(result, []<class Result>(Result) -> Apply {
      if constexpr (occurs<function, T, Result>()) return apply<function, T, Result>;
      return nullptr;
    });
  });
}

template <Fn combine, class T>
Fold fold_op() {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;
  const auto each = [](Tile& totals, const void* values, int count) {
    Total* __restrict total = totals.as<Total>();
    for (int i = 0; i < count; ++i)
      total[i] = Formula<combine>::of(total[i], Total{static_cast<const T*>(values)[i]});
  };
  const auto all = [](Tile& totals, int at, const void* values, int first, int count) {
    constexpr int ways = 16;
    const T* value = static_cast<const T*>(values) + first;
    Total total = totals.as<Total>()[at];
    int done = 0;
    if (count >= 2 * ways) {
      std::array<Total, ways> partial;
      std::copy_n(value, ways, partial.begin());
      for (done = ways; done + ways <= count; done += ways) {
        for (int i = 0; i < ways; ++i) partial[i] = Formula<combine>::of(partial[i], Total{value[done + i]});
      }
      for (const Total part : partial) total = Formula<combine>::of(total, part);
    }
    for (; done < count; ++done) total = Formula<combine>::of(total, Total{value[done]});
    totals.as<Total>()[at] = total;
  };
  const auto finish = [](Tile& totals, int period, int count) {
    Total* total = totals.as<Total>();
    for (int i = count - 1; i >= period; --i)
      total[i - period] = Formula<combine>::of(total[i - period], total[i]);
    std::array<T, tile_capacity> converted;
    for (int i = 0; i < period; ++i) converted[i] = static_cast<T>(total[i]);
    std::memcpy(totals.as(), converted.data(), period * sizeof(T));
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

void fill(Tile& out, Number number, DType dtype, int count) {
  with_tile_type(dtype, [&]<class T>(T) {
    std::fill_n(out.as<T>(), count,
                is_real(dtype) ? static_cast<T>(number.real) : static_cast<T>(number.integer));
  });
}

Fold fold_op(Fn combine, DType dtype) {
  return with_tile_type(dtype, [&]<class T>(T) {
    if (combine == Fn::add) return fold_op<Fn::add, T>();
    return combine == Fn::maximum ? fold_op<Fn::maximum, T>() : fold_op<Fn::minimum, T>();
  });
}

}  // namespace lamina::detail::cpu
