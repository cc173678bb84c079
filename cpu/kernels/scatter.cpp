// Each entry of a table belongs to one thread, which reads all the keys in order. So the result is that of a
// plain loop, with any number of threads.

#include <algorithm>

#include <lamina/core/threads.hpp>

#include "cpu/kernels/kernels.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

/// `table` counts through the parts and the outer axis.
template <class T, class Key, bool Adds>
void scatter_to(const ScatterProblem& problem, const Key* keys, const T* values, T* result,
                std::int64_t table, Range entries) {
  const std::int64_t inner = problem.inner;
  const std::int64_t outer = table % problem.outer;
  // The elements that share a key.
  const std::int64_t width = problem.keys_have_inner ? 1 : inner;
  const std::int64_t keys_each = inner / width;
  keys += (problem.keys_have_outer ? outer : 0) * problem.length * keys_each;
  values += outer * problem.length * inner;
  result += table * problem.entries * inner;

  const Range turns = Range::piece(table / problem.outer, problem.parts, problem.length);
  const auto run = [&](auto own_width, auto own_keys) {
    for (std::int64_t at = turns.first * own_keys; at < turns.end() * own_keys; at += own_keys) {
      for (std::int64_t column = 0; column < own_keys; ++column) {
        const Key key = keys[at + column];
        if (key < entries.first || key >= entries.end()) continue;
        const T* __restrict from = values + at * own_width + column;
        T* __restrict to = result + key * inner + column;
        for (std::int64_t i = 0; i < own_width; ++i) to[i] = Adds ? to[i] + from[i] : from[i];
      }
    }
  };
  // Short rows would spend their time on the loop's set-up.
  constexpr std::integral_constant<int, 1> one;
  switch (width) {
    case 1: return run(one, keys_each);
    case 2: return run(std::integral_constant<int, 2>(), one);
    case 3: return run(std::integral_constant<int, 3>(), one);
    case 4: return run(std::integral_constant<int, 4>(), one);
    default: return run(width, one);
  }
}

template <class T, class Key, bool Adds>
Launcher typed_launcher(const ScatterProblem& problem) {
  const std::int64_t tables = problem.parts * problem.outer;
  const std::int64_t moved = problem.outer * problem.length * problem.inner;
  const std::int64_t threads = std::clamp<std::int64_t>(moved >> 16, 1, cpu_threads());
  const std::int64_t owners = divide_up(threads, tables);
  return [=](const Task& task, Addresses addresses) -> std::function<void()> {
    const auto* keys = reinterpret_cast<const Key*>(addresses[task.call->operands[0]]);
    const auto* values = reinterpret_cast<const T*>(addresses[task.call->operands[1]]);
    auto* result = reinterpret_cast<T*>(addresses[task.call->results[0]]);
    return [=] {
      parallel_for(threads, [&](std::int64_t item) {
        const Range own = Range::piece(item, threads, tables * owners);
        for (std::int64_t at = own.first; at < own.end(); ++at)
          scatter_to<T, Key, Adds>(problem, keys, values, result, at / owners,
                                   Range::piece(at % owners, owners, problem.entries));
      });
    };
  };
}

template <class Key>
Launcher keyed_launcher(const ScatterProblem& problem) {
  return with_type(problem.dtype, [&]<class T>(T) {
    // What is only moved is moved as bits, and integers wrap.
    using Bits = std::tuple_element_t<std::bit_width(sizeof(T)) - 1,
                                      std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>>;
    if constexpr (sizeof(T) >= 4) {
      if (problem.adds)
        return typed_launcher<std::conditional_t<std::is_floating_point_v<T>, T, Bits>, Key, true>(problem);
    }
    return typed_launcher<Bits, Key, false>(problem);
  });
}

}  // namespace

Launcher scatter_launcher(const ScatterProblem& problem) {
  return problem.key_type == DType::i32 ? keyed_launcher<std::int32_t>(problem)
                                        : keyed_launcher<std::int64_t>(problem);
}

}  // namespace lamina::detail::cpu
