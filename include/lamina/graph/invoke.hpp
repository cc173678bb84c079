#pragma once

// Adapts users' functions, which take and return any number of `Value`s, to vectors of them.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <lamina/graph/value.hpp>

namespace lamina::detail {

inline constexpr std::size_t max_arity = 16;

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// Calls `function` with the elements of a tuple, pair or array, or with anything else as it is.
template <class Function, class Result>
auto spread(const Function& function, const Result& result) {
  if constexpr (TupleLike<Result>) {
    return std::apply(function, result);
  } else {
    return function(result);
  }
}

template <class Call>
std::vector<Value> collect(const Call& call) {
  using Result = decltype(call());
  if constexpr (std::is_void_v<Result>) {
    call();
    return {};
  } else if constexpr (std::is_same_v<Result, std::vector<Value>>) {
    return call();
  } else {
    return spread([](const auto&... values) { return std::vector<Value>{Value(values)...}; }, call());
  }
}

void check_arity(std::size_t expected, std::size_t given);

/// Calls `function(prefix..., values[0], values[1], ...)`.
template <std::size_t Count, class Function, class... Prefix>
std::vector<Value> invoke_with(Function& function, const std::vector<Value>& values, Prefix&... prefix) {
  check_arity(Count, values.size());
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return collect([&] { return function(prefix..., values[I]...); });
  }(std::make_index_sequence<Count>{});
}

// Not an alias, whose unused parameter nvcc would drop from a pack expansion.
template <std::size_t>
struct ValueAt {
  using type = Value;
};

/// Calls `function` with as many `Value`s as it takes, or with the vector if it takes that.
template <std::size_t Count = 0, class Function>
std::vector<Value> invoke(Function& function, const std::vector<Value>& values) {
  constexpr bool fits = []<std::size_t... I>(std::index_sequence<I...>) {
    return std::is_invocable_v<Function&, typename ValueAt<I>::type...>;
  }(std::make_index_sequence<Count>{});
  if constexpr (fits) {
    return invoke_with<Count>(function, values);
  } else if constexpr (Count < max_arity) {
    return detail::invoke<Count + 1>(function, values);
  } else {
    static_assert(std::is_invocable_v<Function&, const std::vector<Value>&>,
                  "the function must take Values, or one std::vector<Value>");
    return collect([&] { return function(values); });
  }
}

}  // namespace lamina::detail
