#pragma once

// The loops that a program's instructions run over one tile. In a tile, booleans and bytes are held as
// i32, and halves as float.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail::cpu {

/// Elements in a tile: a dozen or two fit the first-level cache.
inline constexpr int tile_capacity = 512;

/// A little longer than it needs to be, so that tiles don't all start in the same sets of the cache.
struct alignas(64) Tile {
  std::array<std::byte, tile_capacity * sizeof(double) + 320> bytes;

  template <class T = std::byte>
  T* as() {
    return reinterpret_cast<T*>(bytes.data());
  }
};

template <class T>
using Held = std::conditional_t<sizeof(T) == 2, float, std::conditional_t<sizeof(T) == 1, std::int32_t, T>>;
constexpr int held_bytes(DType dtype) { return size_of(dtype) == 8 ? 8 : 4; }

/// A value that is the same all over a tile fills only this many of its elements.
inline constexpr int block_size = 32;
/// An argument, and how far to move in it for each block: `block_size`, or 0 if it is the same all over.
struct Operand {
  const void* values;
  std::ptrdiff_t step;
};
/// `out` may be one of the arguments, but never overlaps one otherwise.
using Apply = void (*)(void* out, const std::array<Operand, 3>& arguments, int count);
/// `operands` is the type of the last argument.
Apply apply_op(Fn function, DType operands, DType result);
/// Two functions of floats in one loop, or null. `inner` takes the first two arguments, and gives `outer` its
/// argument number `side`; the third is its other one.
Apply chain_op(Fn inner, Fn outer, int side);
void fill(Tile& out, Number number, DType dtype, int count);

/// Where an access finds a tile's elements, from the tile's first: in runs of one length and stride. A guard
/// or a dynamic offset is the same all along a run.
struct Pattern {
  int length = 1;
  std::int64_t stride = 0;
  std::vector<std::int64_t> starts;
  /// Whether a dynamic offset is i64 rather than i32.
  bool wide = false;
  /// Whether the dynamic offset, and the guard, change within a tile.
  bool dynamic_varies = true;
  bool guard_varies = true;
};
/// Elements `first` to `first + count` of a tile. `values`, `dynamic` and `guard` start at the first of
/// those, and the last two may be null.
struct Transfer {
  std::byte* memory;
  std::int64_t offset;
  std::byte* values;
  const std::byte* dynamic;
  const std::byte* guard;
  int first;
  int count;
};
using Move = void (*)(const Pattern& pattern, const Transfer& transfer);
/// Takes a pattern whose runs are single elements.
Move index_op(DType dtype);
Move load_op(DType dtype);
Move store_op(DType dtype);

/// Accumulators are doubles or i64.
struct Reducer {
  /// accumulators[i] takes in values[i].
  void (*each)(Tile& accumulators, const void* values, int count);
  /// accumulators[at] takes in `count` values from `first` on.
  void (*all)(Tile& accumulators, int at, const void* values, int first, int count);
  /// Combines the accumulators that are `period` apart, and converts them in place to the values' type.
  void (*finish)(Tile& accumulators, int period, int count);
};
Reducer reducer_op(Fn combine, DType dtype);

}  // namespace lamina::detail::cpu
