#include "cpu/tiled_program.hpp"

#include <algorithm>
#include <utility>

#include "cpu/program_analysis.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cpu {
namespace {

/// Each loop at least doubles a size, which stays below 2^48.
constexpr std::size_t most_loops = 50;
/// Tensors of so many elements are seldom in a core's own cache.
constexpr std::int64_t least_fetched = 1 << 18;

/// Divides `number`, and returns the remainder. Many processors divide 32 bits several times faster than 64.
std::int64_t split_off(std::int64_t& number, std::int64_t divisor) {
  if (divisor == 1) return 0;
  if (number < divisor) return std::exchange(number, 0);
  const std::int64_t quotient = (number | divisor) >> 32 == 0
                                    ? static_cast<std::uint32_t>(number) / static_cast<std::uint32_t>(divisor)
                                    : number / divisor;
  return std::exchange(number, quotient) - quotient * divisor;
}

}  // namespace

TiledProgram::TiledProgram(Program program, std::span<std::byte* const> addresses) {
  guard_stores(program, addresses);
  program.merge_loops();
  // A loop of one turn on the outside leaves one to cut even if all others fit in a tile.
  program.extents.insert(program.extents.begin(), 1);
  Program::each_access(program, [](Access& access) { access.strides.insert(access.strides.begin(), 0); });
  choose_tile(program);
  const std::vector<Apply> chains = chain_pairs(program, dependences(program, addresses));
  const std::vector<std::uint64_t> loops = dependences(program, addresses);
  const std::vector<Register> last_use = last_uses(program);
  std::vector<bool> invariant;
  invariant.reserve(loops.size());
  for (const std::uint64_t bits : loops) invariant.push_back(bits % (std::uint64_t{1} << outer_.size()) == 0);
  assign_tiles(last_use, program, invariant);
  for (const std::uint64_t bits : loops)
    varies_.push_back(bits >> (outer_.size() - (piece_ > 1 ? 1 : 0)) != 0);
  for (const Store& store : program.stores) varies_[store.value] = true;
  for (const Accumulation& accumulation : program.accumulations) varies_[accumulation.value] = true;
  accumulations_ = program.accumulations;
  write_operations(program, addresses, {loops, last_use, invariant, chains});
}

void TiledProgram::write_operations(const Program& program, std::span<std::byte* const> addresses,
                                    const Analysis& analysis) {
  using Kind = Instruction::Kind;
  const std::vector<std::uint64_t>& loops = analysis.loops;
  const std::vector<Register>& last_use = analysis.last_use;
  const std::vector<bool>& invariant = analysis.invariant;
  const auto access_op = [&](Move move, Register value, const Access& access, bool stores = false) {
    std::uint64_t breaks = access.slot == none ? ~std::uint64_t{0} : 0;
    for (const Register x : {access.dynamic, access.guard}) breaks |= x == none ? 0 : loops[x];
    Operation operation = moving(move, value, access, program, breaks);
    if (access.slot == none) return operation;
    operation.memory = addresses[access.slot];
    const DType dtype = program.code[value].dtype;
    const std::vector<Run> runs = runs_of(program, access.strides, 0, program.loops());
    const auto bytes = static_cast<std::int64_t>(size_of(dtype));
    if (runs.size() == 1 && runs[0].stride == 1 && access.dynamic == none && access.offset >= 0)
      streams_.emplace_back(operation.memory + access.offset * bytes, bytes);
    const bool whole = operation.pattern.length == tile_size() && operation.pattern.stride == 1 &&
                       access.dynamic == none && (access.guard == none || (stores && !varies_[access.guard]));
    if (whole && varies_[value] && !invariant[value] && size_of(dtype) >= 4)
      operation.borrows = held_bytes(dtype);
    return operation;
  };
  std::vector<Operation> stores;
  stores.reserve(program.stores.size());
  for (const auto& [access, value] : program.stores)
    stores.push_back(access_op(store_op(program.code[value].dtype), value, access, true));
  const auto is_read_after = [&](Register at, const std::byte* memory) {
    return std::ranges::any_of(first_numbers(program.code.size()), [&](Register load) {
      return program.code[load].kind == Kind::load && addresses[program.code[load].access.slot] == memory &&
             last_use[load] > at;
    });
  };

  for (Register at = 0; at < std::ssize(program.code); ++at) {
    const Instruction& instruction = program.code[at];
    std::vector<Operation>& operations = invariant[at] ? once_ : each_tile_;
    if (invariant[at] && varies_[at]) invariants_.push_back({at, held_bytes(instruction.dtype)});
    if (instruction.kind == Kind::constant) {
      constants_.emplace_back(at, instruction);
    } else if (instruction.kind == Kind::given) {
      givens_.push_back({at, held_bytes(instruction.dtype), instruction.number.integer});
    } else if (instruction.kind == Kind::apply) {
      // A result is computed straight into its memory, unless what it replaces is still needed.
      const auto direct = std::ranges::find_if(stores, [&](const Operation& store) {
        return store.value == at && store.borrows > 0 &&
               (store.arguments[1] == none || invariant[store.arguments[1]]) &&
               !is_read_after(at, store.memory);
      });
      if (direct != stores.end()) operations.push_back(*direct), stores.erase(direct);
      operations.push_back(applying(program, at, analysis.chains));
    } else {
      Operation& load = operations.emplace_back(
          access_op(instruction.kind == Kind::load ? load_op(instruction.dtype) : index_op(instruction.dtype),
                    at, instruction.access));
      if (last_use[at] == std::ssize(program.code) &&
          std::ranges::count(stores, load.memory, &Operation::memory) > 0)
        load.borrows = 0;
    }
  }
  for (Operation& store : stores) store.borrows = 0, each_tile_.push_back(std::move(store));
  std::ranges::sort(streams_);
  streams_.erase(std::unique(streams_.begin(), streams_.end()), streams_.end());
  const auto applied =
      std::ranges::count_if(each_tile_, [](const Operation& step) { return step.apply != nullptr; });
  // A product fetches for its program itself.
  if (size_ >= least_fetched && givens_.empty() && applied > 0)
    fetched_each_ = round_up(divide_up(tile_size(), applied), 16);
}

void TiledProgram::choose_tile(const Program& program) {
  int cut = program.loops() - 1;
  while (cut > 0 && inner_ * program.extents[cut] <= tile_capacity) inner_ *= program.extents[cut--];
  size_ = program.size();
  outer_.assign(program.extents.begin(), program.extents.begin() + cut + 1);
  // Equal pieces, and whole vectors where a piece is all of a tile.
  piece_ = divide_up(outer_.back(), divide_up(outer_.back(), tile_capacity / inner_));
  if (inner_ == 1) piece_ = std::min(outer_.back(), round_up(piece_, 16));
  pieces_ = divide_up(outer_.back(), piece_);
}

void TiledProgram::assign_tiles(std::vector<Register> last_use, const Program& program,
                                const std::vector<bool>& invariant) {
  std::vector<int> free;
  for (Register at = 0; at < std::ssize(program.code); ++at) {
    if (invariant[at] || free.empty()) {
      tile_of_.push_back(tiles_needed_++);
    } else {
      tile_of_.push_back(free.back());
      free.pop_back();
    }
    for (const Register read : program.code[at].reads()) {
      if (read != none && !invariant[read] && last_use[read] == at)
        free.push_back(tile_of_[read]), last_use[read] = none;
    }
  }
}

TiledProgram::Operation TiledProgram::applying(const Program& program, Register value,
                                               const std::vector<Apply>& chains) const {
  const auto& [kind, dtype, function, arguments, number, access] = program.code[value];
  const DType operands =
      number.integer > 0 ? dtype : program.code[arguments.at(info(function).arity - 1)].dtype;
  Operation operation{value, varies_[value],
                      number.integer > 0 ? chains[number.integer - 1] : apply_op(function, operands, dtype),
                      arguments};
  if (operation.apply == nullptr)
    fail("internal error: no {} from {} to {}", info(function).name, operands, dtype);
  std::ranges::replace(operation.arguments, none, value);
  std::ranges::transform(operation.arguments, operation.steps.begin(),
                         [&](Register x) { return varies_[x] ? block_size : 0; });
  return operation;
}

TiledProgram::Operation TiledProgram::moving(Move move, Register value, const Access& access,
                                             const Program& program, std::uint64_t breaks) const {
  const int cut = static_cast<int>(outer_.size()) - 1;
  const auto extent = [&](int loop) { return loop == cut ? piece_ : program.extents[loop]; };
  Pattern pattern{.stride = access.strides.back(),
                  .starts = {0},
                  .wide = program.index_type == DType::i64,
                  .dynamic_varies = access.dynamic != none && varies_[access.dynamic],
                  .guard_varies = access.guard != none && varies_[access.guard]};
  int loop = program.loops() - 1;
  for (; loop >= cut && (extent(loop) == 1 || ((breaks >> loop & 1) == 0 &&
                                               access.strides[loop] == pattern.stride * pattern.length));
       --loop)
    pattern.length *= static_cast<int>(extent(loop));
  for (; loop >= cut; --loop) {
    const std::size_t inside = pattern.starts.size();
    for (std::size_t i = 0; i < inside * (extent(loop) - 1); ++i)
      pattern.starts.push_back(pattern.starts[i] + access.strides[loop]);
  }
  // What is the same all over is fetched for one block.
  if (!varies_[value])
    pattern = {access.slot == none ? 1 : block_size,
               0,
               std::vector<std::int64_t>(block_size),
               pattern.wide,
               false,
               false};
  return {.value = value,
          .varies = varies_[value],
          .arguments = {access.dynamic, access.guard},
          .move = move,
          .offset = access.offset,
          .outer_strides = {access.strides.begin(), access.strides.begin() + cut + 1},
          .pattern = std::move(pattern)};
}

void TiledProgram::prepare(const Frame& frame) const {
  for (int at = 0; at < registers(); ++at) frame.values[at] = frame.tiles[tile_of_[at]].as();
  for (const auto& [value, instruction] : constants_)
    fill(frame.tiles[tile_of_[value]], instruction.number, instruction.dtype,
         varies_[value] ? tile_size() : block_size);
  execute(once_, frame.values, std::array<std::int64_t, most_loops>{}.data(), 0, tile_size(), {});
}

int TiledProgram::run(const Frame& frame, std::int64_t first, std::int64_t end, std::byte* const* given,
                      std::int64_t given_first) const {
  std::array<std::int64_t, most_loops> counters;
  std::int64_t rest = first;
  const std::int64_t within = split_off(rest, inner_);
  for (std::size_t loop = outer_.size(); loop-- > 0;) counters[loop] = split_off(rest, outer_[loop]);
  std::int64_t& turn = counters[outer_.size() - 1];
  const std::int64_t turns_passed = split_off(turn, piece_);
  const auto passed = static_cast<int>(turns_passed * inner_ + within);
  turn *= piece_;
  const auto count =
      static_cast<int>(std::min(end - first, std::min(piece_, outer_.back() - turn) * inner_ - passed));

  for (const Source& shared : invariants_)
    frame.values[shared.value] =
        frame.tiles[tile_of_[shared.value]].as() + std::int64_t{passed} * shared.bytes;
  for (const auto& [value, bytes, which] : givens_)
    frame.values[value] = given[which] + (first - given_first) * bytes;
  const bool fetches = fetched_each_ > 0 && first + 3 * count <= end;
  execute(each_tile_, frame.values, counters.data(), passed, count, {first + 2 * count, fetches ? count : 0});
  return count;
}

void TiledProgram::execute(const std::vector<Operation>& operations, std::byte** values,
                           const std::int64_t* counters, int first, int count, Range ahead) const {
  for (const Operation& step : operations) {
    const auto [a, b, c] = step.arguments;
    const int size = step.varies ? count : block_size;
    if (step.apply != nullptr) {
      // A few lines at a time keep the memory busy during the arithmetic.
      if (const std::int64_t taken = std::min(fetched_each_, ahead.count); taken > 0) {
        for (std::int64_t at = ahead.first; at < ahead.first + taken; at += 16) {
          for (const auto& [memory, bytes] : streams_) __builtin_prefetch(memory + at * bytes, 0, 2);
        }
        ahead = {ahead.first + taken, ahead.count - taken};
      }
      step.apply(values[step.value],
                 {{{values[a], step.steps[0]}, {values[b], step.steps[1]}, {values[c], step.steps[2]}}},
                 size);
      continue;
    }
    std::int64_t offset = step.offset;
    for (std::size_t loop = 0; loop < outer_.size(); ++loop)
      offset += counters[loop] * step.outer_strides[loop];
    if (step.borrows > 0) {
      if (b == none || *reinterpret_cast<const std::int32_t*>(values[b]) != 0)
        values[step.value] = step.memory + (offset + first) * step.borrows;
    } else {
      step.move(step.pattern, {step.memory, offset, values[step.value], a == none ? nullptr : values[a],
                               b == none ? nullptr : values[b], step.varies ? first : 0, size});
    }
  }
}

}  // namespace lamina::detail::cpu
