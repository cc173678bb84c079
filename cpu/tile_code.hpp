#pragma once

// A program, translated for the interpreter. Each register is a pointer to a tile of values. One that is
// uniform, the same all over a tile, fills just one block of it. One that is invariant is the same in every
// tile.

#include <span>
#include <vector>

#include "cpu/kernels/tile_ops.hpp"
#include "cpu/tiling.hpp"

namespace lamina::detail::cpu {

struct Operation {
  enum class Kind : std::uint8_t {
    compute,
    /// Loads, stores, or writes out an index.
    move,
    /// Points the register at contiguous memory, which is then read or written where it lies.
    borrow,
  };
  Kind kind;
  Register value;
  bool uniform;

  Apply apply = nullptr;
  std::array<Register, 3> arguments = {};
  /// How far each argument moves for a block.
  std::array<int, 3> steps = {};

  Move move = nullptr;
  std::byte* memory = nullptr;
  int element_bytes = 0;
  /// The access at a tile's first element, and within the tile.
  std::int64_t offset = 0;
  Strides outer_strides = {};
  Register dynamic = none;
  Register guard = none;
  Pattern pattern = {};
};

struct TileCode {
  /// A register that points into an array, from where the elements in hand begin.
  struct Window {
    Register value;
    int element_bytes;
    /// For the kernel's own values: which.
    std::int64_t given = 0;
  };
  struct Constant {
    Register value;
    Number number;
    DType dtype;
    int count;
  };
  /// Memory that the program walks from end to end, and the bytes of an element.
  using Stream = std::pair<const std::byte*, std::int64_t>;

  Tiling tiling;
  int tiles_needed = 0;
  std::vector<int> tile_of = {};
  std::vector<Constant> constants = {};
  std::vector<Operation> once = {};
  std::vector<Operation> each_tile = {};
  std::vector<Window> invariants = {};
  std::vector<Window> givens = {};
  std::vector<Register> accumulated = {};
  std::vector<Stream> streams = {};
};

TileCode translate(Program program, std::span<std::byte* const> addresses);

}  // namespace lamina::detail::cpu
