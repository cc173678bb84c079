#include "cpu/tiled_program.hpp"

#include <algorithm>

#include "cpu/level.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

TiledProgram::TiledProgram(const Program& program, std::span<std::byte* const> addresses)
    : code_(translate(program, addresses)) {
  // Smaller tensors are mostly in a core's own cache, and a product prefetches for its epilogue itself.
  const auto computations = std::ranges::count(code_.each_tile, Operation::Kind::compute, &Operation::kind);
  if (program.size() >= 1 << 18 && code_.givens.empty() && computations > 0)
    prefetched_each_ = round_up(divide_up(tiling().tile_size(), computations), 16);
}

void TiledProgram::prepare(const Frame& frame) const {
  for (int at = 0; at < registers(); ++at) frame.values[at] = frame.tiles[code_.tile_of[at]].as();
  for (const auto& [value, number, dtype, count] : code_.constants)
    kernels().fill(frame.tiles[code_.tile_of[value]], number, dtype, count);
  if (!code_.once.empty()) execute(code_.once, frame.values, {{}, 0, tiling().tile_size()}, {});
}

int TiledProgram::run(const Frame& frame, std::int64_t first, std::int64_t end, std::byte* const* given,
                      std::int64_t given_first) const {
  Tiling::Span span;
  tiling().locate(first, end, span);
  for (const TileCode::Window& own : code_.invariants)
    frame.values[own.value] =
        frame.tiles[code_.tile_of[own.value]].as() + std::int64_t{span.first} * own.element_bytes;
  for (const auto& [value, bytes, which] : code_.givens)
    frame.values[value] = given[which] + (first - given_first) * bytes;
  const bool prefetches = prefetched_each_ > 0 && first + 3 * span.count <= end;
  execute(code_.each_tile, frame.values, span, {first + 2 * span.count, prefetches ? span.count : 0});
  return span.count;
}

void TiledProgram::execute(const std::vector<Operation>& operations, std::byte** values,
                           const Tiling::Span& span, Range ahead) const {
  const auto values_of = [=](Register x) { return x == none ? nullptr : values[x]; };
  for (const Operation& step : operations) {
    const int count = step.uniform ? block_size : span.count;
    if (step.kind == Operation::Kind::compute) {
      // A few lines at a time keep the memory busy during the arithmetic.
      const std::int64_t taken = std::min(prefetched_each_, ahead.count);
      for (std::int64_t at = ahead.first; at < ahead.first + taken; at += 16) {
        for (const auto& [memory, bytes] : code_.streams) __builtin_prefetch(memory + at * bytes, 0, 2);
      }
      ahead = {ahead.first + taken, ahead.count - taken};
      const auto [a, b, c] = step.arguments;
      step.apply(values[step.value],
                 {{{values[a], step.steps[0]}, {values[b], step.steps[1]}, {values[c], step.steps[2]}}},
                 count);
      continue;
    }
    std::int64_t offset = step.offset;
    for (std::size_t loop = 0; loop < step.outer_strides.size(); ++loop)
      offset += span.counters[loop] * step.outer_strides[loop];
    if (step.kind == Operation::Kind::move) {
      step.move(step.pattern, {step.memory, offset, values[step.value], values_of(step.dynamic),
                               values_of(step.guard), step.uniform ? 0 : span.first, count});
    } else if (step.guard == none || *reinterpret_cast<const std::int32_t*>(values[step.guard]) != 0) {
      values[step.value] = step.memory + (offset + span.first) * step.element_bytes;
    }
  }
}

}  // namespace lamina::detail::cpu
