#pragma once

#include <span>
#include <vector>

#include "cpu/kernels/tile_ops.hpp"
#include "cpu/windows.hpp"

namespace lamina::detail::cpu {

/// Runs a program an instruction at a time over tiles that stay in cache. A tile is the innermost loops and a
/// piece of the next, so each access walks every tile in the same pattern.
class TiledProgram {
 public:
  TiledProgram(Program program, std::span<std::byte* const> addresses);

  /// Elements in a full tile.
  int tile_size() const { return static_cast<int>(piece_ * inner_); }
  std::int64_t tile_count() const { return size_ / (outer_.back() * inner_) * pieces_; }
  std::int64_t tile_start(std::int64_t tile) const {
    return (tile / pieces_ * outer_.back() + tile % pieces_ * piece_) * inner_;
  }
  int tiles_needed() const { return tiles_needed_; }
  int registers() const { return static_cast<int>(tile_of_.size()); }

  /// Memory that it walks from end to end, and the bytes of an element.
  using Walk = std::pair<const std::byte*, std::int64_t>;
  const std::vector<Walk>& streams() const { return streams_; }

  /// One thread's memory for a program.
  struct Frame {
    Tile* tiles;
    /// Where each register's values are now.
    std::byte** values;
  };
  /// Computes what all tiles share.
  void prepare(const Frame& frame) const;
  /// Runs from element `first` to the end of its tile, or to `end`, and returns how many those were. The
  /// kernel's own values start at `given[which]` with element `given_first`.
  int run(const Frame& frame, std::int64_t first, std::int64_t end, std::byte* const* given,
          std::int64_t given_first) const;
  /// What the last `run` left for an accumulation. The program's own numbers for registers no longer hold.
  const std::byte* accumulated(const Frame& frame, std::size_t which) const {
    return frame.values[accumulations_[which].value];
  }

 private:
  struct Operation {
    Register value;
    bool varies = true;
    Apply apply = nullptr;
    /// An access's are its dynamic offset and its guard.
    std::array<Register, 3> arguments = {};
    std::array<int, 3> steps = {};
    Move move = nullptr;
    std::byte* memory = nullptr;
    std::int64_t offset = 0;
    Strides outer_strides = {};
    Pattern pattern = {};
    /// If not 0, the register is pointed at the memory, whose elements have this many bytes, and nothing
    /// moves.
    int borrows = 0;
  };
  struct Source {
    Register value;
    int bytes;
    /// For the kernel's own values: which.
    std::int64_t which = 0;
  };
  struct Analysis {
    std::vector<std::uint64_t> loops;
    std::vector<Register> last_use;
    /// Whether a register is the same in every tile.
    std::vector<bool> invariant;
    std::vector<Apply> chains;
  };
  void choose_tile(const Program& program);
  void assign_tiles(std::vector<Register> last_use, const Program& program,
                    const std::vector<bool>& invariant);
  void write_operations(const Program& program, std::span<std::byte* const> addresses,
                        const Analysis& analysis);
  Operation applying(const Program& program, Register value, const std::vector<Apply>& chains) const;
  /// Runs end at the loops whose bits are set in `breaks`.
  Operation moving(Move move, Register value, const Access& access, const Program& program,
                   std::uint64_t breaks) const;
  /// Meanwhile it fetches the streams' elements that are `ahead`.
  void execute(const std::vector<Operation>& operations, std::byte** values, const std::int64_t* counters,
               int first, int count, Range ahead) const;

  std::int64_t size_ = 1;
  /// The loops around a tile, of which it has `piece_` turns of the last.
  std::vector<std::int64_t> outer_;
  std::int64_t piece_ = 1;
  std::int64_t pieces_ = 1;
  std::int64_t inner_ = 1;
  int tiles_needed_ = 0;
  std::vector<Walk> streams_;
  /// The elements of each that are fetched before one arithmetic operation.
  std::int64_t fetched_each_ = 0;
  std::vector<Accumulation> accumulations_;
  std::vector<int> tile_of_;
  /// Whether a register fills its tile, rather than one block.
  std::vector<bool> varies_;
  std::vector<std::pair<Register, Instruction>> constants_;
  std::vector<Source> invariants_;
  std::vector<Source> givens_;
  std::vector<Operation> once_;
  std::vector<Operation> each_tile_;
};

}  // namespace lamina::detail::cpu
