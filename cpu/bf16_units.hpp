#pragma once

#include <cstdint>

namespace lamina::detail::cpu {

/// What multiplies pairs of bf16 at the avx512 level. `emulated` is plain AVX-512, so that tests reach those
/// kernels' code without the instructions.
enum class Bf16Units : std::uint8_t { none, emulated, avx512, amx };

/// The best that this processor has. Tests may set another, for the plans that follow.
Bf16Units& bf16_units();

}  // namespace lamina::detail::cpu
