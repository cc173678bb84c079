#pragma once

// A step ready to run: kernels, the order that they need, and fixed memory.

#include <any>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/plan/program.hpp"

namespace lamina::detail {

/// A tensor's place in memory.
struct Slot {
  enum class Kind : std::uint8_t { scratch, argument, result, variable, fault };
  Kind kind;
  /// Which argument, result or variable.
  int index;
  DType dtype;
  /// Padding included.
  std::int64_t elements;
  /// Padding is zeroed beforehand and never written, so such a slot shares its memory with no other.
  bool padded = false;
  /// In the arena, where all but variables and the fault word live.
  std::int64_t offset = 0;
  /// Instead of that, in a custom op's own memory.
  std::byte* home = nullptr;
  /// Instead of that, where the slot lies that overwrites it in place.
  SlotId alias = none;
  /// Instead of that, only within one chain of products.
  bool on_chip = false;

  bool in_arena() const {
    return kind != Kind::variable && kind != Kind::fault && home == nullptr && alias == none && !on_chip;
  }
  std::int64_t bytes() const { return elements * static_cast<std::int64_t>(size_of(dtype)); }
};

/// A kernel's promise to run a program on each element of its result, instead of storing that.
struct Epilogue {
  /// The axis of the result along which the program's columns run.
  int column_axis = 1;
  /// If the program may sum each column, the number of partial sums; else 0.
  std::int64_t sum_parts = 0;
  /// Instructions for each element past which a tensor is cheaper to compute in a kernel of its own.
  std::int64_t most_arithmetic = std::numeric_limits<std::int64_t>::max();
  /// Where their layout is free, the rows that it stores start at multiples of this.
  int pitch_multiple = 1;
};

struct ScanPlan;

/// All that a target has decided about a kernel that is no plain loop.
struct KernelConfig {
  std::string name;
  /// The backend's own way to start it, which holds the tiling.
  std::any launcher = {};
  std::optional<Epilogue> epilogue = std::nullopt;
  std::int64_t workspace_bytes = 0;
  double flops = 0;
  /// Whether the result must lie where the last operand does.
  bool in_place = false;
  /// Later results that are written whether they are used or not.
  std::vector<Slot> later_results = {};
  std::optional<Contraction> contraction = std::nullopt;
  /// Instead of a launcher.
  std::shared_ptr<const ScanPlan> scan = nullptr;
  /// Likewise: it runs in a chain, whose tasks hand each other their rows on chip.
  bool chains = false;
};

struct Call {
  std::shared_ptr<const KernelConfig> config;
  std::vector<SlotId> operands;
  /// `none` for a result that goes to the epilogue or isn't used.
  std::vector<SlotId> results{none, none};
  SlotId workspace = none;
};

/// The most tensors that one task computes, and so the most sums that a kernel needs room for.
inline constexpr int most_members = 32;

/// A call, or a loop that runs `body` for every element. A call's body is its epilogue. If the body
/// accumulates, its rows or its columns are reduced in `parts` pieces, and `finish` runs with the results;
/// its row is the piece and its column is the position along the side that remains.
struct Task {
  std::optional<Call> call = std::nullopt;
  Program body = {};
  bool reduces_rows = false;
  std::int64_t parts = 1;
  Program finish = {};
  /// Those of the first node that it computes.
  Site origin = {};
  NodeId node = 0;
  /// Whether each row needs the same row of the tasks just before it in the launch, and no other.
  bool continues = false;

  /// Such a task only stands for the many writers of one tensor, so that its readers wait for one thing.
  bool is_join() const { return !call && body.code.empty(); }
  bool chains() const { return call && call->config->chains; }
  bool accumulates() const { return !body.accumulations.empty(); }
  std::int64_t reduced() const { return reduces_rows ? body.rows() : body.columns(); }
  std::int64_t kept() const { return reduces_rows ? body.columns() : body.rows(); }
  std::vector<SlotId> reads() const;
  std::vector<SlotId> writes() const;
};

/// Tasks that start together, independent unless one `continues` another. A join is alone, and so is a call
/// that doesn't chain.
struct Launch {
  std::vector<Task> tasks;
  /// Earlier launches that must finish first, where launches overlap.
  std::vector<int> after;
};

struct Plan {
  std::vector<Slot> slots;
  /// In an order in which they can run one by one.
  std::vector<Launch> launches;
  std::int64_t arena_bytes = 0;
  /// The padded slots lie in so many bytes at the arena's start.
  std::int64_t padded_bytes = 0;
};

/// A scan's call. Its operands and results are those of a `ClosedScan`, and its workspace is the body's
/// arena. The carries are copied to their results first, where the turns then assign them.
struct ScanPlan {
  /// Between a slot of the body and the turn's entry in a tensor of the call.
  struct Move {
    SlotId entry;
    SlotId all;
    std::int64_t bytes;
    bool is_input;
  };

  std::int64_t turns;
  bool reverse;
  int carries;
  /// The operand that holds the number of turns, as an i32.
  std::optional<int> count = std::nullopt;
  /// The later results.
  std::vector<Slot> results = {};
  Plan body = {};

  /// The body's boolean that ends the loop, or `none`.
  SlotId stop() const;
  bool is_dynamic() const { return count || stop() != none; }
  std::vector<Move> moves(const Call& call) const;
  /// Those of the body's slots.
  std::vector<std::byte*> addresses(const Call& call, std::span<std::byte* const> outer) const;
};

/// Each tensor that `task` reads or writes, once, and only as much of it as the task can touch.
std::int64_t bytes_moved(const Task& task, const std::vector<Slot>& slots);
/// Each launch with its layer, kernel, fused functions and bytes, and then the sums and the arena.
std::string describe(const Plan& plan);

}  // namespace lamina::detail
