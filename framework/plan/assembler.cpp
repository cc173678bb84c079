#include "framework/plan/assembler.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

using Kind = Instruction::Kind;

/// 32-bit indices stay below this, which leaves kernels room to round their loops up.
constexpr std::int64_t narrow_limit = 1 << 30;

std::int64_t times_plus(std::int64_t a, std::int64_t b, std::int64_t c = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result))
    fail("a chain of views in this step needs an index of more than 64 bits");
  return result;
}

}  // namespace

Index operator+(Index a, const Index& b) {
  a.offset = times_plus(1, a.offset, b.offset);
  for (std::size_t loop = 0; loop < a.strides.size(); ++loop)
    a.strides[loop] = times_plus(1, a.strides[loop], b.strides[loop]);
  for (const auto& [value, factor] : b.terms) a.terms[value] = times_plus(1, a.terms[value], factor);
  return a;
}

Index operator*(Index a, std::int64_t factor) {
  a.offset = times_plus(a.offset, factor);
  for (std::int64_t& stride : a.strides) stride = times_plus(stride, factor);
  if (factor == 0) a.terms.clear();
  for (auto& term : a.terms) term.second = times_plus(term.second, factor);
  return a;
}

Assembler::Assembler(Strides extents, DType index_type) {
  program.extents = std::move(extents);
  program.code.reserve(32);
  program.index_type = program.size() < narrow_limit ? index_type : DType::i64;
}

Register Assembler::emit(Instruction instruction) {
  const auto& [kind, dtype, function, arguments, number, access] = instruction;
  std::int64_t hash = std::bit_cast<std::int64_t>(number.real) ^ number.integer;
  for (const std::int64_t field : {arguments[0], arguments[1], access.slot}) hash = fn::mix(hash, field);
  hash = fn::mix(hash, access.offset);
  for (auto at = hashes_.begin(); (at = std::find(at, hashes_.end(), hash)) != hashes_.end(); ++at) {
    if (program.code[at - hashes_.begin()] == instruction) return static_cast<Register>(at - hashes_.begin());
  }
  hashes_.push_back(hash);
  program.code.push_back(std::move(instruction));
  return static_cast<Register>(program.code.size()) - 1;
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
  const bool zero_anyway = program.is_zero(b) && implies(program.code[a].access.guard, condition);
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
  const Index index = recombined(at);
  const DType dtype = program.index_type;
  const auto [low, high] = range(index);
  if (dtype == DType::i32 && (low <= -narrow_limit || high >= narrow_limit)) throw WidenIndices{};
  Access access{slot, index.offset, index.strides};
  for (const auto& [value, factor] : index.terms) {
    const Register part = factor == 1 ? value : apply(Fn::multiply, dtype, {value, integer(factor), none});
    access.dynamic = access.dynamic == none ? part : apply(Fn::add, dtype, {access.dynamic, part, none});
    access.dynamic_step = std::gcd(access.dynamic_step, factor);
  }
  return access;
}

Register Assembler::load(SlotId slot, const Slot& memory, const Index& at, Register guard) {
  const Index index = recombined(at);
  Instruction instruction{.kind = Kind::load, .dtype = memory.dtype, .access = access(slot, index)};
  // Where the guard fails, a term may lie outside its range.
  const auto [low, high] = range(index);
  if (!index.terms.empty() || low < 0 || high >= memory.elements) instruction.access.guard = guard;
  return emit(std::move(instruction));
}

Index Assembler::counter(int loop) const {
  Index index = number(0);
  index.strides[loop] = 1;
  return index;
}

Index Assembler::term(Register value, std::int64_t size) {
  Index index = number(0);
  if (size == 1) return index;
  value = cast(value, program.index_type);
  index.terms[value] = 1;
  term_sizes_[value] = std::max(term_sizes_[value], size);
  return index;
}

Register Assembler::value_of(const Index& index) {
  const Access parts = access(none, index);
  const bool is_constant = std::ranges::count(parts.strides, 0) == program.loops();
  if (is_constant && parts.offset == 0 && parts.dynamic != none) return parts.dynamic;
  const Register affine = is_constant ? integer(parts.offset)
                                      : emit({.kind = Kind::index,
                                              .dtype = program.index_type,
                                              .access = {none, parts.offset, parts.strides}});
  return parts.dynamic == none ? affine : apply(Fn::add, program.index_type, {affine, parts.dynamic, none});
}

Assembler::Range Assembler::range(const Index& index) const {
  Range range{index.offset, index.offset};
  const auto extend = [&](std::int64_t factor, std::int64_t size) {
    std::int64_t& end = factor < 0 ? range.low : range.high;
    end = times_plus(factor, size - 1, end);
  };
  for (int loop = 0; loop < program.loops(); ++loop) extend(index.strides[loop], program.extents[loop]);
  for (const auto& [value, factor] : index.terms) extend(factor, term_sizes_.at(value));
  return range;
}

Index Assembler::recombined(const Index& index) const {
  for (const auto& [value, factor] : index.terms) {
    const auto found = remainders_.find(value);
    if (found == remainders_.end()) continue;
    const auto& [dividend, divisor, quotient] = found->second;
    const auto partner = index.terms.find(quotient);
    if (partner == index.terms.end() || partner->second != times_plus(factor, divisor)) continue;
    Index others = index;
    others.terms.erase(quotient);
    others.terms.erase(value);
    return recombined(others + dividend * factor);
  }
  return index;
}

Assembler::Division Assembler::divide(const Index& index, std::int64_t divisor) {
  if (divisor == 1) return {index, number(0)};
  // Multiples of the divisor go straight to the quotient. Only the rest may need a division at run time.
  Index whole = number(0);
  Index rest = recombined(index);
  for (int loop = 0; loop < program.loops(); ++loop) {
    const std::int64_t inner = divisor / std::gcd(rest.strides[loop], divisor);
    if (inner == 1) {
      whole.strides[loop] = std::exchange(rest.strides[loop], 0) / divisor;
    } else if (may_split && inner < program.extents[loop] && program.extents[loop] % inner == 0) {
      throw SplitLoop{loop, inner};
    }
  }
  std::erase_if(rest.terms, [&](const auto& term) {
    return term.second % divisor == 0 && whole.terms.emplace(term.first, term.second / divisor).second;
  });
  const std::int64_t low = range(rest).low;
  whole.offset = low / divisor - (low % divisor < 0 ? 1 : 0);
  rest.offset -= whole.offset * divisor;
  const std::int64_t high = range(rest).high;
  if (high < divisor) return {whole, rest};

  const DType dtype = program.index_type;
  const Register dividend = value_of(rest);
  const Register quotient = apply(Fn::divide, dtype, {dividend, integer(divisor), none});
  const Register multiple = apply(Fn::multiply, dtype, {quotient, integer(divisor), none});
  const Register remainder = apply(Fn::subtract, dtype, {dividend, multiple, none});
  remainders_.emplace(remainder, Remainder{rest, divisor, quotient});
  return {whole + term(quotient, high / divisor + 1), term(remainder, divisor)};
}

Register Assembler::within(const Index& index, std::int64_t size) {
  const auto [low, high] = range(index);
  Register condition = none;
  if (low < 0) condition = apply(Fn::less_equal, DType::boolean, {integer(0), value_of(index), none});
  if (high < size) return condition;
  return both(condition, apply(Fn::less, DType::boolean, {value_of(index), integer(size), none}));
}

bool Assembler::never_within(const Index& index, std::int64_t size) const {
  const auto [low, high] = range(index);
  return high < 0 || low >= size;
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
      Division parts = divide(position, to[axis]);
      result[axis] = std::move(parts.remainder);
      position = std::move(parts.quotient);
    }
    result[first] = position;
  }
  return result;
}

}  // namespace lamina::detail
