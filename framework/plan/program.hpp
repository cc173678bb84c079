#pragma once

// What a kernel computes for one element of its loops: straight-line code that backends run or compile.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "framework/graph/graph.hpp"

namespace lamina::detail {

using SlotId = int;
using Strides = SmallVector<std::int64_t, 4>;
/// A position in `Program::code`, which also names the instruction's value.
using Register = int;
inline constexpr int none = -1;

/// The element `offset + strides . loop counters + dynamic` of a slot, where `guard` holds.
struct Access {
  SlotId slot = none;
  std::int64_t offset = 0;
  Strides strides = {};
  Register dynamic = none;
  /// `dynamic` is a multiple of this.
  std::int64_t dynamic_step = 0;
  Register guard = none;

  auto operator<=>(const Access&) const = default;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    constant,  // `number`
    index,     // `access`, itself
    load,      // `access`; 0 where its guard fails
    given,     // the kernel's own value number `number.integer`: a call's result, or a reduction's
    apply,     // `function` of `arguments`, converted to `dtype`
  };
  Kind kind;
  DType dtype;
  Fn function = Fn::cast;
  std::array<Register, 3> arguments{none, none, none};
  Number number = {};
  Access access = {};

  /// Every register that it reads; unused places hold `none`.
  std::array<Register, 5> reads() const {
    return {arguments[0], arguments[1], arguments[2], access.dynamic, access.guard};
  }
  bool operator==(const Instruction&) const = default;
};

struct Store {
  Access access;
  Register value;
};

struct Accumulation {
  Fn combine;
  Register value;
};

struct Program {
  /// Loop sizes, outermost first. The first `row_loops` count rows and the others columns.
  Strides extents = {};
  int row_loops = 0;
  DType index_type = DType::i32;
  std::vector<Instruction> code = {};
  /// They follow all loads.
  std::vector<Store> stores = {};
  std::vector<Accumulation> accumulations = {};

  std::int64_t size(int first_loop, int end_loop) const {
    std::int64_t product = 1;
    for (int loop = first_loop; loop < end_loop; ++loop) product *= extents[loop];
    return product;
  }
  bool is_zero(Register x) const {
    return code[x].kind == Instruction::Kind::constant && code[x].number == Number{};
  }
  /// Whether `x` only picks among values of its own type, or sets their sign, and so needs no rounding.
  bool is_exact(Register x) const {
    constexpr std::array picking{Fn::relu, Fn::where, Fn::maximum, Fn::minimum, Fn::negate, Fn::abs};
    return std::ranges::count(picking, code[x].function) > 0 &&
           std::ranges::all_of(code[x].arguments, [&](Register y) {
             return y == none || code[y].dtype == code[x].dtype || code[y].dtype == DType::boolean ||
                    is_zero(y);
           });
  }
  int loops() const { return static_cast<int>(extents.size()); }
  std::int64_t rows() const { return size(0, row_loops); }
  std::int64_t columns() const { return size(row_loops, loops()); }
  std::int64_t size() const { return size(0, loops()); }

  /// Calls `visit` with the access of every index, load and store.
  template <class Self, class Visit>
  static void each_access(Self& program, Visit visit) {
    for (auto& instruction : program.code) {
      if (instruction.kind == Instruction::Kind::index || instruction.kind == Instruction::Kind::load)
        visit(instruction.access);
    }
    for (auto& store : program.stores) visit(store.access);
  }
  /// Loop `i` becomes the old loop `order[i]`.
  void reorder(const std::vector<int>& order);
  /// Makes `loop` two, the second `inner` long.
  void split_loop(int loop, std::int64_t inner);
  /// Joins neighbouring loops that every access walks with one stride. The order of elements stays.
  void merge_loops();
  /// Drops instructions whose values go nowhere.
  void prune();
};

/// A stretch of loops that one access walks with a single stride.
struct Run {
  std::int64_t extent;
  std::int64_t stride;
};
/// The loops from `first_loop` up to `end_loop` as the fewest runs, outermost first.
std::vector<Run> runs_of(const Program& program, const Strides& strides, int first_loop, int end_loop);

}  // namespace lamina::detail
