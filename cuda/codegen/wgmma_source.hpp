#pragma once

#include <string>

#include <lamina/core/dtype.hpp>

namespace lamina::detail::cuda {

/// Where wgmma finds an operand: its terms run along the rows of shared memory, or down them.
enum class WgmmaOperand : std::uint8_t { along, down, registers };

/// A struct `name` whose `add(sums, a, b, keeps = true)` is the instruction for 64 rows by `columns`. That
/// names each of its registers, so no template can write it.
std::string wgmma_source(const char* name, Precision precision, int columns, WgmmaOperand a, WgmmaOperand b);

}  // namespace lamina::detail::cuda
