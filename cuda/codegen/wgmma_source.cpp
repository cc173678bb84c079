#include "cuda/codegen/wgmma_source.hpp"

#include <fmt/ranges.h>

#include <vector>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

std::string wgmma_source(const char* name, Precision precision, int columns, WgmmaOperand a, WgmmaOperand b) {
  if (precision == Precision::f32) precision = Precision::tf32;
  int count = 0;
  std::vector<std::string> sums;
  const auto next = [&](int registers) {
    std::vector<std::string> names(registers);
    for (std::string& each : names) each = fmt::format("%{}", count++);
    return registers > 1 ? fmt::format("{{{}}}", fmt::join(names, ",")) : names[0];
  };
  while (std::ssize(sums) < columns / 2) sums.push_back(fmt::format("\"+f\"(sums[{}])", sums.size()));
  const bool in_registers = a == WgmmaOperand::registers;
  std::string operands = next(columns / 2);
  operands += ", " + next(in_registers ? 4 : 1);
  operands += ", " + next(1) + ", p, 1, 1";
  // Only halves can be transposed.
  if (precision != Precision::tf32 && !in_registers) operands += a == WgmmaOperand::down ? ", 1" : ", 0";
  if (precision != Precision::tf32) operands += b == WgmmaOperand::down ? ", 1" : ", 0";
  return fmt::format(
      R"(struct {0} {{
  LAMINA_INLINE static void add(float* sums, const auto& a, unsigned long long b, bool keeps = true) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{1}, 0; wgmma.mma_async.sync.aligned.m64n{2}k{3}.f32.{4}.{4} {5}; }}"
                 : {6} : {7}, "l"(b), "r"(int(keeps)));
  }}
}};
)",
      name, count, columns, precision == Precision::tf32 ? 8 : 16, to_string(precision), operands,
      fmt::join(sums, ", "), in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace lamina::detail::cuda
