#include "framework/plan/assembler.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lamina::detail {

using Kind = Instruction::Kind;

Index operator+(Index a, const Index& b) {
  a.offset += b.offset;
  for (std::size_t loop = 0; loop < a.strides.size(); ++loop) a.strides[loop] += b.strides[loop];
  for (const auto& [value, factor] : b.terms) {
    a.terms[value] += factor;
    if (a.terms[value] == 0) a.terms.erase(value);
  }
  return a;
}

Index operator*(Index a, std::int64_t factor) {
  a.offset *= factor;
  for (std::int64_t& stride : a.strides) stride *= factor;
  if (factor == 0) a.terms.clear();
  for (auto& term : a.terms) term.second *= factor;
  return a;
}

Assembler::Assembler(std::vector<std::int64_t> extents, DType index_type) {
  program.extents = std::move(extents);
  program.index_type = index_type;
}

Register Assembler::emit(const Instruction& instruction) {
  const auto& [kind, dtype, function, arguments, number, access] = instruction;
  const Key key{kind,           dtype, function, arguments, std::bit_cast<std::int64_t>(number.real),
                number.integer, access};
  const auto [entry, is_new] = known_.emplace(key, program.code.size());
  if (is_new) program.code.push_back(instruction);
  return entry->second;
}

Register Assembler::given(int which, DType dtype) {
  return emit({.kind = Kind::given, .dtype = dtype, .number = {.integer = which}});
}

Register Assembler::apply(Fn function, DType dtype, std::array<Register, 3> arguments) {
  return emit({Kind::apply, dtype, function, arguments});
}

Register Assembler::cast(Register x, DType dtype) {
  return program.code[x].dtype == dtype ? x : apply(Fn::cast, dtype, {x, none, none});
}

Register Assembler::select(Register condition, DType dtype, Register a, Register b) {
  const Instruction& other = program.code[b];
  const bool zero_anyway = other.kind == Kind::constant && other.number == Number{} &&
                           implies(program.code[a].access.guard, condition);
  return condition == none || zero_anyway ? a : apply(Fn::where, dtype, {condition, a, b});
}

bool Assembler::implies(Register guard, Register condition) const {
  if (guard == none || guard == condition) return guard != none;
  const Instruction& made = program.code[guard];
  return made.function == Fn::both &&
         (implies(made.arguments[0], condition) || implies(made.arguments[1], condition));
}

Register Assembler::both(Register a, Register b) {
  return a == none || b == none ? std::max(a, b) : apply(Fn::both, DType::boolean, {a, b, none});
}

Access Assembler::access(SlotId slot, const Index& at) {
  Access access{slot, at.offset, at.strides};
  const DType dtype = program.index_type;
  for (const auto& [value, factor] : at.terms) {
    const Register part = factor == 1 ? value : apply(Fn::multiply, dtype, {value, integer(factor), none});
    access.dynamic = access.dynamic == none ? part : apply(Fn::add, dtype, {access.dynamic, part, none});
    access.dynamic_step = std::gcd(access.dynamic_step, factor);
  }
  return access;
}

Register Assembler::load(SlotId slot, const Slot& memory, const Index& at, Register guard) {
  Instruction instruction{.kind = Kind::load, .dtype = memory.dtype, .access = access(slot, at)};
  const std::optional<Range> reach = range(at);
  if (!reach || reach->low < 0 || reach->high >= memory.elements) instruction.access.guard = guard;
  return emit(instruction);
}

Index Assembler::counter(int loop) const {
  Index index = number(0);
  index.strides[loop] = 1;
  return index;
}

Index Assembler::term(Register value) {
  Index index = number(0);
  index.terms[cast(value, program.index_type)] = 1;
  return index;
}

Register Assembler::value_of(const Index& index) {
  const Access parts = access(none, index);
  const bool is_constant = index.strides == number(0).strides;
  const Register affine = is_constant ? integer(index.offset)
                                      : emit({.kind = Kind::index,
                                              .dtype = program.index_type,
                                              .access = {none, index.offset, index.strides}});
  return parts.dynamic == none ? affine : apply(Fn::add, program.index_type, {affine, parts.dynamic, none});
}

std::optional<Assembler::Range> Assembler::range(const Index& index) const {
  if (!index.terms.empty()) return std::nullopt;
  Range range{index.offset, index.offset};
  for (int loop = 0; loop < program.loops(); ++loop) {
    (index.strides[loop] < 0 ? range.low : range.high) += index.strides[loop] * (program.extents[loop] - 1);
  }
  return range;
}

Index Assembler::divide(const Index& index, std::int64_t divisor) {
  if (divisor == 1) return index;
  const auto at_run_time = [&](const Index& dividend) {
    return term(apply(Fn::divide, program.index_type, {value_of(dividend), integer(divisor), none}));
  };
  if (!index.terms.empty()) return at_run_time(index);

  Index rest = number((index.offset % divisor + divisor) % divisor);
  Index whole = number((index.offset - rest.offset) / divisor);
  for (int loop = 0; loop < program.loops(); ++loop) {
    const std::int64_t stride = index.strides[loop];
    if (stride % divisor == 0) {
      whole.strides[loop] = stride / divisor;
      continue;
    }
    const std::int64_t inner = divisor / std::gcd(stride, divisor);
    if (may_split && inner < program.extents[loop] && program.extents[loop] % inner == 0)
      throw SplitLoop{loop, inner};
    rest.strides[loop] = stride;
  }
  return within(rest, divisor) == none ? whole : whole + at_run_time(rest);
}

Register Assembler::within(const Index& index, std::int64_t size) {
  const std::optional<Range> known = range(index);
  Register condition = none;
  if (!known || known->low < 0)
    condition = apply(Fn::less_equal, DType::boolean, {integer(0), value_of(index), none});
  if (known && known->high < size) return condition;
  return both(condition, apply(Fn::less, DType::boolean, {value_of(index), integer(size), none}));
}

Coordinates Assembler::reshape(const Coordinates& at, const Shape& from, const Shape& to) {
  Coordinates result(to.rank(), number(0));
  // Axes are matched in blocks of equal size, so that untouched ones keep their simple indices.
  for (int source = 0, target = 0; target < to.rank();) {
    const int first = target;
    Index position = number(0);
    std::int64_t taken = 1;
    std::int64_t wanted = to[target++];
    while (taken != wanted) {
      if (taken > wanted) {
        wanted *= to[target++];
      } else if (const std::int64_t size = from[source++]; size > 1) {
        position = position * size + at[source - 1];
        taken *= size;
      }
    }
    for (int axis = target - 1; axis > first; --axis) {
      const Index outer = divide(position, to[axis]);
      result[axis] = position - outer * to[axis];
      position = outer;
    }
    result[first] = position;
  }
  return result;
}

}  // namespace lamina::detail
