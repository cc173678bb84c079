#pragma once

#include <span>
#include <vector>

#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {

/// Runs a program an instruction at a time over tiles that stay in cache.
class TiledProgram {
 public:
  /// What varies only with the loops from `first_periodic_loop` on may be computed once for all tiles.
  TiledProgram(const Program& program, std::span<std::byte* const> addresses, int first_periodic_loop);

  /// Elements in a full tile. `run` must start at multiples of the periodic loops' size, as this is one.
  int tile_size() const { return tile_size_; }
  int tiles_needed() const { return tiles_needed_; }
  int tile_of(Register value) const { return tile_of_[value]; }
  /// Where the caller puts the kernel's own value `which`.
  static int given_tile(int which) { return which; }

  void prepare(Tile* tiles) const;
  void run(Tile* tiles, std::int64_t first, int count) const;

 private:
  struct Operation {
    int tile = none;
    Apply apply = nullptr;
    std::array<int, 3> arguments = {};
    Move move = nullptr;
    Walk walk = {};
    int dynamic = none;
    int guard = none;
  };
  std::vector<bool> find_invariants(const Program& program, int first_periodic_loop);
  void assign_tiles(const Program& program, const std::vector<bool>& invariant);
  Operation moving(Move move, Register value, const Access& access, const Program& program,
                   std::span<std::byte* const> addresses) const;
  static void execute(const std::vector<Operation>& operations, Tile* tiles, std::int64_t first, int count);

  int tile_size_ = tile_capacity;
  int tiles_needed_ = 0;
  std::vector<int> tile_of_;
  std::vector<std::pair<int, const Instruction*>> constants_;
  std::vector<Operation> once_;
  std::vector<Operation> each_tile_;
};

}  // namespace lamina::detail::cpu
