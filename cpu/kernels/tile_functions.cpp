#include <Eigen/Core>
#include <algorithm>
#include <type_traits>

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

template <Fn function, class T, class Result>
void apply(Tile& out, Tile& a, Tile& b, Tile& c, int count) {
  Held<Result>* __restrict result = out.as<Held<Result>>();
  const auto* x = a.as<std::conditional_t<function == Fn::where, std::int32_t, T>>();
  const T* y = b.as<T>();
  const T* z = c.as<T>();
  if constexpr (function == Fn::exp && std::is_same_v<T, Result>) {
    // Whole vectors only, so that an element's bits don't depend on its place in the tile.
    using Array = Eigen::Array<T, Eigen::Dynamic, 1>;
    const Eigen::Index padded = round_up(count, 16);
    Eigen::Map<Array, Eigen::Aligned64>(result, padded) =
        Eigen::Map<const Array, Eigen::Aligned64>(x, padded).exp();
  } else if constexpr (info(function).arity == 1) {
    for (int i = 0; i < count; ++i) result[i] = narrowed<Result>(Formula<function>::of(x[i]));
  } else if constexpr (info(function).arity == 2) {
    for (int i = 0; i < count; ++i) result[i] = narrowed<Result>(Formula<function>::of(x[i], y[i]));
  } else {
    for (int i = 0; i < count; ++i) result[i] = narrowed<Result>(Formula<function>::of(x[i], y[i], z[i]));
  }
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
  return {.each =
              [](Tile& totals, Tile& values, int count) {
                Total* __restrict total = totals.as<Total>();
                for (int i = 0; i < count; ++i)
                  total[i] = Formula<combine>::of(total[i], Total{values.as<T>()[i]});
              },
          .all =
              [](Tile& totals, int at, Tile& values, int first, int count) {
                Total total = totals.as<Total>()[at];
                for (int i = first; i < first + count; ++i)
                  total = Formula<combine>::of(total, Total{values.as<T>()[i]});
                totals.as<Total>()[at] = total;
              },
          .finish =
              [](Tile& out, Tile& totals, int period, int count) {
                Total* total = totals.as<Total>();
                for (int i = count - 1; i >= period; --i)
                  total[i - period] = Formula<combine>::of(total[i - period], total[i]);
                for (int i = 0; i < period; ++i) out.as<T>()[i] = static_cast<T>(total[i]);
              }};
}

}  // namespace

Apply apply_op(Fn function, DType operands, DType result) {
#define LAMINA_CHOOSER(name, arity, cost) apply_op<Fn::name>,
  constexpr std::array choosers{LAMINA_FUNCTIONS(LAMINA_CHOOSER)};
#undef LAMINA_CHOOSER
  return choosers.at(static_cast<std::size_t>(function))(operands, result);
}

void fill(Tile& out, Number number, DType dtype) {
  with_tile_type(dtype, [&]<class T>(T) {
    std::fill_n(out.as<T>(), tile_capacity,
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
