#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "framework/plan/plan.hpp"

namespace lamina::detail {

/// A symbolic integer: `offset + strides . loop counters + terms . registers`.
struct Index {
  std::int64_t offset = 0;
  Strides strides = {};
  std::map<Register, std::int64_t> terms = {};

  auto operator<=>(const Index&) const = default;
};
Index operator+(Index a, const Index& b);
Index operator*(Index a, std::int64_t factor);
inline Index operator+(Index a, std::int64_t b) { return a.offset += b, a; }
inline Index operator-(const Index& a, const Index& b) { return a + b * -1; }
using Coordinates = std::vector<Index>;

/// Thrown to ask for loop `loop` to be cut in two, the inner `inner` long, and the program begun again.
/// That turns a division of its counter into plain strides.
struct SplitLoop {
  int loop;
  std::int64_t inner;
};

/// Appends instructions to a program, each distinct one once, and does its index arithmetic.
class Assembler {
 public:
  Assembler(std::vector<std::int64_t> extents, DType index_type);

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
  Index term(Register value);
  Register value_of(const Index& index);
  /// Rounds down. Only indices that aren't negative need a right answer.
  Index divide(const Index& index, std::int64_t divisor);
  /// Whether `index` is at least 0 and below `size`; `none` if it always is.
  Register within(const Index& index, std::int64_t size);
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
  std::optional<Range> range(const Index& index) const;
  bool implies(Register guard, Register condition) const;
  Register integer(std::int64_t value) { return constant({.integer = value}, program.index_type); }
  Register emit(const Instruction& instruction);

  using Key =
      std::tuple<Instruction::Kind, DType, Fn, std::array<Register, 3>, std::int64_t, std::int64_t, Access>;
  std::map<Key, Register> known_;
};

}  // namespace lamina::detail
