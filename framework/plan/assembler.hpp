#pragma once

#include <map>
#include <vector>

#include "framework/plan/plan.hpp"

namespace lamina::detail {

/// A symbolic integer: `offset + strides . loop counters + terms . registers`. Each register has a known
/// range and no part is there to cancel another, so the parts are no larger than the tensors that they index.
struct Index {
  std::int64_t offset = 0;
  Strides strides = {};
  std::map<Register, std::int64_t> terms = {};

  auto operator<=>(const Index&) const = default;
};
Index operator+(Index a, const Index& b);
Index operator*(Index a, std::int64_t factor);
inline Index operator+(Index a, std::int64_t b) { return a.offset += b, a; }
using Coordinates = std::vector<Index>;

/// Thrown to ask for loop `loop` to be cut in two, the inner `inner` long, and the program begun again.
/// That turns a division of its counter into plain strides.
struct SplitLoop {
  int loop;
  std::int64_t inner;
};
/// Thrown to ask for the program to be begun again with 64-bit indices.
struct WidenIndices {};

/// Appends instructions to a program, each distinct one once, and does its index arithmetic.
class Assembler {
 public:
  Assembler(Strides extents, DType index_type);

  Register constant(Number number, DType dtype) {
    return emit({.kind = Instruction::Kind::constant, .dtype = dtype, .number = number});
  }
  Register given(int which, DType dtype);
  Register apply(Fn function, DType dtype, std::array<Register, 3> arguments);
  Register cast(Register x, DType dtype);
  /// `a` where `condition` holds or is `none`, else `b`.
  Register select(Register condition, DType dtype, Register a, Register b);
  /// Either may be `none`, for true.
  Register both(Register a, Register b);
  Register load(SlotId slot, const Slot& memory, const Index& at, Register guard);
  Access access(SlotId slot, const Index& at);

  Index number(std::int64_t value) const { return {value, Strides(program.extents.size())}; }
  Index counter(int loop) const;
  /// `value` is at least 0 and below `size` wherever the result is used.
  Index term(Register value, std::int64_t size);
  Register value_of(const Index& index);

  struct Division {
    Index quotient;
    Index remainder;
  };
  /// Rounds down.
  Division divide(const Index& index, std::int64_t divisor);
  /// Whether `index` is at least 0 and below `size`; `none` if it always is.
  Register within(const Index& index, std::int64_t size);
  bool never_within(const Index& index, std::int64_t size) const;
  /// The same row-major element in another shape.
  Coordinates reshape(const Coordinates& at, const Shape& from, const Shape& to);

  Program program;
  /// Whether `divide` may throw `SplitLoop`.
  bool may_split = true;

 private:
  struct Range {
    std::int64_t low;
    std::int64_t high;
  };
  /// How a register that holds a remainder came about.
  struct Remainder {
    Index dividend;
    std::int64_t divisor;
    Register quotient;
  };
  Range range(const Index& index) const;
  /// Replaces `quotient * divisor + remainder` by the dividend, as when a reshape meets row-major memory.
  Index recombined(const Index& index) const;
  bool implies(Register guard, Register condition) const;
  Register integer(std::int64_t value) { return constant({.integer = value}, program.index_type); }
  Register emit(Instruction instruction);

  /// Of each instruction.
  Strides hashes_;
  std::map<Register, std::int64_t> term_sizes_;
  std::map<Register, Remainder> remainders_;
};

}  // namespace lamina::detail
