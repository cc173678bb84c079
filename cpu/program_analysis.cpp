#include "cpu/program_analysis.hpp"

#include <algorithm>
#include <utility>

#include "cpu/level.hpp"
#include "framework/core/types.hpp"

namespace lamina::detail::cpu {

using Kind = Instruction::Kind;

std::vector<std::uint64_t> dependences(const Program& program, std::span<std::byte* const> addresses) {
  std::vector<std::uint64_t> loops;
  for (const Instruction& instruction : program.code) {
    std::uint64_t bits = instruction.kind == Kind::given ? ~std::uint64_t{0} : 0;
    // What is overwritten counts as changing, or a thread would read ahead into another's part.
    for (const Store& store : program.stores) {
      if (instruction.kind == Kind::load &&
          addresses[instruction.access.slot] == addresses[store.access.slot])
        bits |= 1;
    }
    const Strides& strides = instruction.access.strides;
    for (std::size_t loop = 0; loop < strides.size(); ++loop)
      bits |= std::uint64_t{strides[loop] != 0} << loop;
    for (const Register x : instruction.reads()) bits |= x == none ? 0 : loops[x];
    loops.push_back(bits);
  }
  return loops;
}

std::vector<Register> last_uses(const Program& program) {
  const auto end = static_cast<Register>(program.code.size());
  std::vector<Register> last(end, none);
  const auto note = [&](const auto& reads, Register at) {
    for (const Register read : reads) {
      if (read != none) last[read] = at;
    }
  };
  for (Register at = 0; at < end; ++at) note(program.code[at].reads(), at);
  for (const auto& [access, value] : program.stores)
    note(std::array{value, access.dynamic, access.guard}, end);
  for (const Accumulation& accumulation : program.accumulations) note(std::array{accumulation.value}, end);
  return last;
}

void guard_stores(Program& program, std::span<std::byte* const> addresses) {
  for (auto& [access, value] : program.stores) {
    const Instruction& choice = program.code[value];
    if (choice.function != Fn::where || access.guard != none ||
        program.code[choice.arguments[1]].dtype != choice.dtype)
      continue;
    const Instruction& old = program.code[choice.arguments[2]];
    Access place = old.access;
    if (old.kind != Kind::load ||
        addresses[std::exchange(place.slot, access.slot)] != addresses[access.slot] || place != access)
      continue;
    access.guard = choice.arguments[0];
    value = choice.arguments[1];
  }
  program.prune();
}

void skip_widening(Program& program) {
  const auto skip = [&](Register& x) {
    if (x == none) return;
    const Instruction& made = program.code[x];
    if (made.kind == Kind::apply && made.function == Fn::cast && made.dtype == DType::f32 &&
        is_half(program.code[made.arguments[0]].dtype))
      x = made.arguments[0];
  };
  for (Instruction& instruction : program.code) std::ranges::for_each(instruction.arguments, skip);
  for (Accumulation& accumulation : program.accumulations) skip(accumulation.value);
  program.prune();
}

std::vector<Apply> chain_pairs(Program& program, const std::vector<std::uint64_t>& loops) {
  const std::vector<Register> last_use = last_uses(program);
  std::vector<int> readers(program.code.size());
  for (const Instruction& instruction : program.code) {
    for (const Register read : instruction.reads()) {
      if (read != none) ++readers[read];
    }
  }
  const auto is_single = [&](const Instruction& instruction) {
    return instruction.kind == Kind::apply && instruction.dtype == DType::f32 &&
           instruction.number.integer == 0 && std::ranges::all_of(instruction.arguments, [&](Register x) {
             return x == none || widened(program.code[x].dtype) == DType::f32;
           });
  };
  std::vector<Apply> chains;
  for (Register at = 0; at < std::ssize(program.code); ++at) {
    Instruction& outer = program.code[at];
    for (int side = 0; side < 2 && is_single(outer); ++side) {
      const Register first = outer.arguments.at(side);
      if (first == none || readers[first] > 1 || last_use[first] != at || loops[first] != loops[at]) continue;
      const Instruction& inner = program.code[first];
      const Apply chain =
          is_single(inner) ? kernels().chain_op(inner.function, outer.function, side) : nullptr;
      if (chain == nullptr) continue;
      outer.arguments = {inner.arguments[0], inner.arguments[1], outer.arguments.at(1 - side)};
      chains.push_back(chain);
      outer.number.integer = std::ssize(chains);
    }
  }
  program.prune();
  return chains;
}

}  // namespace lamina::detail::cpu
