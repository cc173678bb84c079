#pragma once

// A step ready to run: kernels, the order that they need, and fixed memory.

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "framework/plan/custom_task.hpp"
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
  /// Padding is zeroed once and never written, so such a slot shares its memory with no other.
  bool padded = false;
  /// In the plan's arena, where all but variables and the fault word live.
  std::int64_t offset = 0;
  /// Instead of that, in a custom op's own memory.
  std::byte* home = nullptr;

  bool in_arena() const { return kind != Kind::variable && kind != Kind::fault && home == nullptr; }
  std::int64_t bytes() const { return elements * static_cast<std::int64_t>(size_of(dtype)); }
};

/// How a backend will run one contraction. Operands and result are channels last.
struct Engine {
  /// The backend's own name for it.
  int kind = 0;
  DType operands = DType::f32;
  DType result = DType::f32;
  /// The operands' channels are padded with zeros to a multiple of this.
  int channel_multiple = 1;
  /// It gives this many partial results, which the plan adds up.
  std::int64_t splits = 1;
  /// Whether it runs a program on each element of the result, instead of storing it.
  bool fuses = false;
  /// Instructions for each element past which a tensor is cheaper to compute in a kernel of its own.
  std::int64_t most_arithmetic = std::numeric_limits<std::int64_t>::max();
  /// If that program may sum each channel, the number of partial sums; else 0.
  std::int64_t sum_parts = 0;
  std::int64_t workspace_bytes = 0;
  /// Asks the plan to turn the taps along the width into channels, and then to ask again.
  bool unfolds_width = false;
  /// Asks the plan to write a depthwise convolution out in element-wise ops.
  bool by_taps = false;
  /// With `by_taps`: to store the padding too, where testing for it costs more than a copy.
  bool stores_padding = false;
};

struct Product {
  Contraction op;
  Engine engine;
  std::array<SlotId, 2> operands;
  /// Only where the engine doesn't fuse.
  SlotId result = none;
  SlotId workspace = none;
};

/// The most tensors that one task computes, and so the most sums that a kernel needs room for.
inline constexpr int most_members = 32;

/// One kernel: `body` for every element, which may be an element of a product. If the body accumulates,
/// its rows or its columns are folded in `parts` pieces, and `finish` runs with the totals; its row is
/// the piece and its column is the position along the side that remains.
struct Task {
  std::optional<Product> product;
  Program body;
  bool reduces_rows = false;
  std::int64_t parts = 1;
  Program finish;
  /// The layer that it mostly belongs to; a prime marks the backward pass.
  std::string origin;
  /// If set, it is all that the task does.
  std::optional<CustomTask> custom = std::nullopt;
  /// Whether each row needs the same row of the tasks just before it in the launch, and no other.
  bool continues = false;

  bool accumulates() const { return !body.accumulations.empty(); }
  std::int64_t reduced() const { return reduces_rows ? body.rows() : body.columns(); }
  std::int64_t kept() const { return reduces_rows ? body.columns() : body.rows(); }
  std::vector<SlotId> reads() const;
  std::vector<SlotId> writes() const;
};

/// Tasks that start together, independent unless one `continues` another. A product or a custom op is always
/// alone.
struct Launch {
  std::vector<Task> tasks;
  /// Earlier launches that must finish first, with none that another implies.
  std::vector<int> after;
};

struct Plan {
  std::vector<Slot> slots;
  /// In an order in which they can run one by one.
  std::vector<Launch> launches;
  std::int64_t arena_bytes = 0;
};

}  // namespace lamina::detail
