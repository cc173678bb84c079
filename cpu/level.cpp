#include "cpu/level.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "framework/core/fail.hpp"

namespace lamina::detail::cpu {

// The build defines LAMINA_LEVELS, from the lowest to the highest.
#define LAMINA_LEVEL(name) extern "C" const Kernels lamina_kernels_##name;
LAMINA_LEVELS
#undef LAMINA_LEVEL

namespace {

#define LAMINA_LEVEL(name) std::string_view(#name),
constexpr std::array level_names{LAMINA_LEVELS};
#undef LAMINA_LEVEL
#define LAMINA_LEVEL(name) &lamina_kernels_##name,
constexpr std::array level_tables{LAMINA_LEVELS};
#undef LAMINA_LEVEL

/// It asks for what cmake/cpu.cmake turns on.
bool processor_runs([[maybe_unused]] std::string_view level) {
#ifdef __x86_64__
  __builtin_cpu_init();  // a global's constructor may get here first
  if (level == "avx2")
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2");
  if (level == "avx512")
    return processor_runs("avx2") && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
#endif
  return true;
}

std::string_view forced_level() {
  const char* const name = std::getenv("LAMINA_CPU");
  return name != nullptr ? name : "";
}

std::size_t chosen_level() {
  static const std::size_t chosen = []() -> std::size_t {
    const std::string_view forced = forced_level();
    if (forced.empty()) return std::ranges::count_if(level_names, processor_runs) - 1;
    const auto* const named = std::ranges::find(level_names, forced);
    if (named == level_names.end())
      fail("LAMINA_CPU is \"{}\", but this Lamina's levels are {}", forced, fmt::join(level_names, ", "));
    if (!processor_runs(forced)) fail("LAMINA_CPU is {}, which this processor lacks", forced);
    return named - level_names.begin();
  }();
  return chosen;
}

}  // namespace

const Kernels& kernels() { return *level_tables[chosen_level()]; }

std::string describe_level() {
  return fmt::format("{} kernels, {} of {}", level_names[chosen_level()],
                     forced_level().empty() ? "the best that it runs" : "LAMINA_CPU's choice",
                     fmt::join(level_names, ", "));
}

}  // namespace lamina::detail::cpu
