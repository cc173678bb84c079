#pragma once

// The loops that a program's instructions run over one tile. In a tile, booleans and bytes are held as
// i32, and bf16 as float.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail::cpu {

/// Elements in a tile: a few dozen tiles fit the first-level cache.
inline constexpr int tile_capacity = 384;

struct alignas(64) Tile {
  std::array<std::byte, tile_capacity * sizeof(double)> bytes;

  template <class T>
  T* as() {
    return reinterpret_cast<T*>(bytes.data());
  }
};

template <class T>
using Held = std::conditional_t<std::is_same_v<T, BFloat16>, float,
                                std::conditional_t<sizeof(T) == 1, std::int32_t, T>>;

using Apply = void (*)(Tile& out, Tile& a, Tile& b, Tile& c, int count);
/// `operands` is the type of the last argument.
Apply apply_op(Fn function, DType operands, DType result);
void fill(Tile& out, Number number, DType dtype);

/// Where an access finds the elements of a tile.
struct Walk {
  std::byte* base = nullptr;
  std::int64_t offset = 0;
  std::vector<Run> runs;
  /// Whether `dynamic` holds i64 rather than i32.
  bool wide = false;
};
/// Moves elements `first` to `first + count` of the loops. `dynamic` and `guard` may be null.
using Move = void (*)(const Walk& walk, Tile& values, Tile* dynamic, Tile* guard, std::int64_t first,
                      int count);
Move index_op(DType dtype);
Move load_op(DType dtype);
Move store_op(DType dtype);

/// Totals are doubles or i64.
struct Fold {
  /// totals[i] takes in values[i].
  void (*each)(Tile& totals, Tile& values, int count);
  /// totals[at] takes in `count` values from `first` on.
  void (*all)(Tile& totals, int at, Tile& values, int first, int count);
  /// Combines the totals that are `period` apart, and converts them to the values' type.
  void (*finish)(Tile& out, Tile& totals, int period, int count);
};
Fold fold_op(Fn combine, DType dtype);

}  // namespace lamina::detail::cpu
