#include "cpu/tiled_program.hpp"

#include <algorithm>

#include "framework/core/fail.hpp"

namespace lamina::detail::cpu {

using Kind = Instruction::Kind;

TiledProgram::TiledProgram(const Program& program, std::span<std::byte* const> addresses,
                           int first_periodic_loop) {
  const std::vector<bool> invariant = find_invariants(program, first_periodic_loop);
  assign_tiles(program, invariant);
  for (Register at = 0; at < std::ssize(program.code); ++at) {
    const Instruction& instruction = program.code[at];
    std::vector<Operation>& operations = invariant[at] ? once_ : each_tile_;
    if (instruction.kind == Kind::constant) {
      constants_.emplace_back(tile_of_[at], &instruction);
    } else if (instruction.kind == Kind::apply) {
      const DType operands =
          program.code[instruction.arguments.at(info(instruction.function).arity - 1)].dtype;
      Operation operation{tile_of_[at], apply_op(instruction.function, operands, instruction.dtype)};
      if (operation.apply == nullptr)
        fail("internal error: no {} from {} to {}", info(instruction.function).name, operands,
             instruction.dtype);
      std::ranges::transform(instruction.arguments, operation.arguments.begin(),
                             [&](Register x) { return x == none ? 0 : tile_of_[x]; });
      operations.push_back(operation);
    } else if (instruction.kind != Kind::given) {
      const Move move =
          instruction.kind == Kind::load ? load_op(instruction.dtype) : index_op(instruction.dtype);
      operations.push_back(moving(move, at, instruction.access, program, addresses));
    }
  }
  for (const auto& [access, value] : program.stores) {
    each_tile_.push_back(moving(store_op(program.code[value].dtype), value, access, program, addresses));
  }
}

std::vector<bool> TiledProgram::find_invariants(const Program& program, int first_periodic_loop) {
  int first = program.loops();
  while (first > first_periodic_loop && program.size(first - 1, program.loops()) <= tile_capacity) --first;
  const auto period = static_cast<int>(program.size(first, program.loops()));
  tile_size_ = static_cast<int>(std::min<std::int64_t>(program.size(), tile_capacity / period * period));

  std::vector<bool> invariant;
  for (const Instruction& instruction : program.code) {
    const Strides& strides = instruction.access.strides;
    const bool moves =
        !strides.empty() && std::any_of(strides.begin(), strides.begin() + first, std::identity{});
    const bool inherits =
        std::ranges::any_of(instruction.reads(), [&](Register x) { return x != none && !invariant[x]; });
    invariant.push_back(instruction.kind != Kind::given && !moves && !inherits);
  }
  return invariant;
}

void TiledProgram::assign_tiles(const Program& program, const std::vector<bool>& invariant) {
  const auto end = static_cast<Register>(program.code.size());
  std::vector<Register> last_use(end, none);
  for (Register at = 0; at < end; ++at) {
    const Instruction& instruction = program.code[at];
    if (instruction.kind == Kind::given)
      tiles_needed_ = std::max(tiles_needed_, static_cast<int>(instruction.number.integer) + 1);
    for (const Register read : instruction.reads()) {
      if (read != none) last_use[read] = at;
    }
  }
  for (const auto& [access, value] : program.stores) {
    for (const Register read : {value, access.dynamic, access.guard}) {
      if (read != none) last_use[read] = end;
    }
  }
  for (const Accumulation& accumulation : program.accumulations) last_use[accumulation.value] = end;

  std::vector<int> free;
  for (Register at = 0; at < end; ++at) {
    const Instruction& instruction = program.code[at];
    if (instruction.kind == Kind::given) {
      tile_of_.push_back(given_tile(static_cast<int>(instruction.number.integer)));
    } else if (invariant[at] || free.empty()) {
      tile_of_.push_back(tiles_needed_++);
    } else {
      tile_of_.push_back(free.back());
      free.pop_back();
    }
    for (const Register read : instruction.reads()) {
      if (read != none && !invariant[read] && last_use[read] == at)
        free.push_back(tile_of_[read]), last_use[read] = none;
    }
  }
}

TiledProgram::Operation TiledProgram::moving(Move move, Register value, const Access& access,
                                             const Program& program,
                                             std::span<std::byte* const> addresses) const {
  Walk walk{access.slot == none ? nullptr : addresses[access.slot], access.offset,
            runs_of(program, access.strides, 0, program.loops()), program.index_type == DType::i64};
  while (walk.runs.size() < 2) walk.runs.insert(walk.runs.begin(), {1, 0});
  const auto tile = [&](Register x) { return x == none ? none : tile_of_[x]; };
  return {.tile = tile(value),
          .move = move,
          .walk = std::move(walk),
          .dynamic = tile(access.dynamic),
          .guard = tile(access.guard)};
}

void TiledProgram::prepare(Tile* tiles) const {
  for (const auto& [tile, instruction] : constants_)
    fill(tiles[tile], instruction->number, instruction->dtype);
  execute(once_, tiles, 0, tile_size_);
}

void TiledProgram::run(Tile* tiles, std::int64_t first, int count) const {
  execute(each_tile_, tiles, first, count);
}

void TiledProgram::execute(const std::vector<Operation>& operations, Tile* tiles, std::int64_t first,
                           int count) {
  const auto optional = [&](int tile) { return tile == none ? nullptr : tiles + tile; };
  for (const Operation& step : operations) {
    if (step.apply != nullptr) {
      step.apply(tiles[step.tile], tiles[step.arguments[0]], tiles[step.arguments[1]],
                 tiles[step.arguments[2]], count);
    } else {
      step.move(step.walk, tiles[step.tile], optional(step.dynamic), optional(step.guard), first, count);
    }
  }
}

}  // namespace lamina::detail::cpu
