#include "cpu/bf16_units.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace lamina::detail::cpu {
namespace {

// Not all of our compilers know these in __builtin_cpu_supports.
Bf16Units found_units() {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return Bf16Units::none;
  constexpr unsigned amx_bf16_tiles_and_int8 = 1U << 22 | 1U << 24 | 1U << 25, avx512_bf16 = 1U << 5;
  // Linux saves the tiles only for a process that has asked.
  constexpr int request_permission = 0x1023, tile_data = 18;
  if ((edx & amx_bf16_tiles_and_int8) == amx_bf16_tiles_and_int8 &&
      syscall(SYS_arch_prctl, request_permission, tile_data) == 0)
    return Bf16Units::amx;
  // Intel's vdpbf16ps is no faster than floats.
  if (__builtin_cpu_is("amd") && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 &&
      (eax & avx512_bf16) != 0)
    return Bf16Units::avx512;
#endif
  return Bf16Units::none;
}

}  // namespace

Bf16Units& bf16_units() {
  static Bf16Units units = found_units();
  return units;
}

}  // namespace lamina::detail::cpu
