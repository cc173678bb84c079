#pragma once

// What the interpreter works out about a program, and changes in it, before cutting it into tiles.

#include <span>

#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {

/// For each register, a bit for each loop that changes it.
std::vector<std::uint64_t> dependences(const Program& program, std::span<std::byte* const> addresses);
/// For each register, the last instruction that reads it. Stores and accumulations come after all.
std::vector<Register> last_uses(const Program& program);

/// A store of `where(condition, new, what is there)` becomes a store of the new value under that guard.
void guard_stores(Program& program, std::span<std::byte* const> addresses);
/// A tile holds halves as floats, so instructions read them without a cast.
void skip_widening(Program& program);
/// Merges an instruction into its only reader, where one loop can do both and both change with the same
/// `loops`. A merged instruction's `number` is its place in the result, counted from 1.
std::vector<Apply> chain_pairs(Program& program, const std::vector<std::uint64_t>& loops);

}  // namespace lamina::detail::cpu
