#include "cpu/tile_code.hpp"

#include <algorithm>

#include "cpu/level.hpp"
#include "cpu/program_analysis.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/types.hpp"

namespace lamina::detail::cpu {
namespace {

class Translator {
 public:
  Translator(Program program, std::span<std::byte* const> addresses)
      : program_(std::move(program)),
        addresses_(addresses),
        code_{Tiling(program_.extents)},
        chains_(chain_pairs(program_, dependences(program_, addresses))),
        loops_(dependences(program_, addresses)),
        last_use_(last_uses(program_)) {
    const int first_inside = code_.tiling.cut() + (code_.tiling.piece() > 1 ? 0 : 1);
    for (const std::uint64_t bits : loops_) uniform_.push_back(bits >> first_inside == 0);
    for (const Store& store : program_.stores) uniform_[store.value] = false;
    for (const auto& [combine, value] : program_.accumulations)
      uniform_[code_.accumulated.emplace_back(value)] = false;
  }

  TileCode run() {
    assign_tiles();
    for (const auto& [access, value] : program_.stores)
      stores_.push_back(moving(kernels().store_op(dtype(value)), value, access, true));
    for (Register at = 0; at < end(); ++at) translate(at);
    for (Operation& store : stores_)
      code_.each_tile.emplace_back(std::move(store)).kind = Operation::Kind::move;
    std::ranges::sort(code_.streams);
    code_.streams.erase(std::unique(code_.streams.begin(), code_.streams.end()), code_.streams.end());
    return std::move(code_);
  }

 private:
  Register end() const { return static_cast<Register>(program_.code.size()); }
  DType dtype(Register x) const { return program_.code[x].dtype; }
  /// With one tile there is nothing to share, and an invariant would be copied rather than borrowed.
  bool is_invariant(Register x) const {
    if (x == none || loops_[x] == 0) return true;
    return code_.tiling.tile_count() > 1 && loops_[x] % (std::uint64_t{2} << code_.tiling.cut()) == 0;
  }
  bool is_uniform(Register x) const { return x == none || uniform_[x]; }

  /// Linear-scan allocation. An invariant keeps its tile.
  void assign_tiles() {
    std::vector<int> free;
    for (Register at = 0; at < end(); ++at) {
      const bool reuses = !is_invariant(at) && !free.empty();
      code_.tile_of.push_back(reuses ? free.back() : code_.tiles_needed++);
      if (reuses) free.pop_back();
      for (const Register read : program_.code[at].reads()) {
        if (!is_invariant(read) && last_use_[read] == at &&
            std::ranges::count(free, code_.tile_of[read]) == 0)
          free.push_back(code_.tile_of[read]);
      }
    }
  }

  void translate(Register at) {
    const Instruction& instruction = program_.code[at];
    std::vector<Operation>& operations = is_invariant(at) ? code_.once : code_.each_tile;
    if (is_invariant(at) && !uniform_[at]) code_.invariants.push_back({at, held_bytes(dtype(at))});
    switch (instruction.kind) {
      case Instruction::Kind::constant:
        code_.constants.push_back(
            {at, instruction.number, dtype(at), uniform_[at] ? block_size : code_.tiling.tile_size()});
        break;
      case Instruction::Kind::given:
        code_.givens.push_back({at, held_bytes(dtype(at)), instruction.number.integer});
        break;
      case Instruction::Kind::index:
        operations.push_back(moving(kernels().index_op(dtype(at)), at, instruction.access));
        break;
      case Instruction::Kind::load: {
        Operation& load =
            operations.emplace_back(moving(kernels().load_op(dtype(at)), at, instruction.access));
        // A value that outlasts a store to its memory needs a copy.
        if (last_use_[at] == end() && std::ranges::count(stores_, load.memory, &Operation::memory) > 0)
          load.kind = Operation::Kind::move;
        break;
      }
      case Instruction::Kind::apply:
        if (const auto store = direct_store(at); store != stores_.end())
          operations.push_back(*store), stores_.erase(store);
        operations.push_back(computing(at));
    }
  }

  /// A result is computed straight into its memory, unless what it replaces is still needed.
  std::vector<Operation>::iterator direct_store(Register value) {
    return std::ranges::find_if(stores_, [&](const Operation& store) {
      if (store.value != value || store.kind != Operation::Kind::borrow || !is_invariant(store.guard))
        return false;
      for (Register at = 0; at < end(); ++at) {
        const SlotId loaded = program_.code[at].access.slot;
        if (loaded != none && addresses_[loaded] == store.memory && last_use_[at] > value) return false;
      }
      return true;
    });
  }

  Operation computing(Register value) const {
    const auto& [kind, result, function, arguments, chain, access] = program_.code[value];
    const DType operands = chain.integer > 0 ? result : dtype(arguments.at(info(function).arity - 1));
    Operation operation{
        Operation::Kind::compute, value, uniform_[value],
        chain.integer > 0
            ? chains_[chain.integer - 1]
            : kernels().apply_op(function, operands, program_.is_exact(value) ? widened(result) : result),
        arguments};
    if (operation.apply == nullptr)
      fail("internal error: no {} from {} to {}", info(function).name, operands, result);
    std::ranges::replace(operation.arguments, none, value);
    std::ranges::transform(operation.arguments, operation.steps.begin(),
                           [&](Register x) { return uniform_[x] ? 0 : block_size; });
    return operation;
  }

  Operation moving(Move move, Register value, const Access& access, bool stores = false) {
    Operation operation{
        .kind = Operation::Kind::move,
        .value = value,
        .uniform = uniform_[value],
        .move = move,
        .element_bytes = static_cast<int>(size_of(dtype(value))),
        .offset = access.offset,
        .outer_strides = {access.strides.begin(), access.strides.begin() + code_.tiling.cut() + 1},
        .dynamic = access.dynamic,
        .guard = access.guard,
        .pattern = pattern_of(access, uniform_[value])};
    if (access.slot == none) return operation;
    operation.memory = addresses_[access.slot];
    if (access.dynamic != none) return operation;

    const std::vector<Run> runs = runs_of(program_, access.strides, 0, program_.loops());
    if (runs.size() == 1 && runs[0].stride == 1 && access.offset >= 0)
      code_.streams.emplace_back(operation.memory + access.offset * operation.element_bytes,
                                 operation.element_bytes);
    const bool is_contiguous =
        operation.pattern.length == code_.tiling.tile_size() && operation.pattern.stride == 1;
    const bool is_whole = access.guard == none || (stores && uniform_[access.guard]);
    // Narrower types are widened in a tile.
    if (is_contiguous && is_whole && !uniform_[value] && !is_invariant(value) && operation.element_bytes >= 4)
      operation.kind = Operation::Kind::borrow;
    return operation;
  }

  Pattern pattern_of(const Access& access, bool uniform) const {
    const bool wide = program_.index_type == DType::i64;
    if (uniform)
      return {
          access.slot == none ? 1 : block_size, 0, std::vector<std::int64_t>(block_size), wide, false, false};
    Pattern pattern{1,    access.strides.back(),       {0},
                    wide, !is_uniform(access.dynamic), !is_uniform(access.guard)};
    // A run ends where its offset or its guard may change. Those of an index are single elements.
    std::uint64_t breaks = access.slot == none ? ~std::uint64_t{0} : 0;
    for (const Register x : {access.dynamic, access.guard}) breaks |= x == none ? 0 : loops_[x];
    bool in_run = true;
    for (int loop = program_.loops() - 1; loop >= code_.tiling.cut(); --loop) {
      const std::int64_t turns = loop == code_.tiling.cut() ? code_.tiling.piece() : program_.extents[loop];
      const std::int64_t stride = access.strides[loop];
      in_run =
          in_run && (turns == 1 || ((breaks >> loop & 1) == 0 && stride == pattern.stride * pattern.length));
      if (in_run) pattern.length *= static_cast<int>(turns);
      const std::size_t more = in_run ? 0 : pattern.starts.size() * (turns - 1);
      for (std::size_t i = 0; i < more; ++i) pattern.starts.push_back(pattern.starts[i] + stride);
    }
    return pattern;
  }

  Program program_;
  std::span<std::byte* const> addresses_;
  TileCode code_;
  std::vector<Apply> chains_;
  /// For each register, a bit for each loop that changes it.
  std::vector<std::uint64_t> loops_;
  std::vector<Register> last_use_;
  std::vector<bool> uniform_;
  /// Those that are still to come.
  std::vector<Operation> stores_;
};

}  // namespace

TileCode translate(Program program, std::span<std::byte* const> addresses) {
  guard_stores(program, addresses);
  skip_widening(program);
  program.merge_loops();
  program.extents.insert(program.extents.begin(), 1);
  Program::each_access(program, [](Access& access) { access.strides.insert(access.strides.begin(), 0); });
  return Translator(std::move(program), addresses).run();
}

}  // namespace lamina::detail::cpu
