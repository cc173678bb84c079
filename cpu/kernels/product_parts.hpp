#pragma once

// What the kernels of products and convolutions share.

#include <optional>
#include <vector>

#include <lamina/core/threads.hpp>

#include "cpu/kernels/multiply.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/plan/lowering/products.hpp"

namespace lamina::detail::cpu {

inline std::int64_t threads_for(double flops) {
  return static_cast<int>(std::clamp<double>(flops / 4e5, 1, cpu_threads()));
}

/// Several such buffers share the second-level cache.
inline constexpr std::int64_t buffer_elements = 1 << 14;

/// Where the filter outweighs the source, threads divide its `channels` rather than the pixels. Each then
/// keeps its own weights in its cache, from the forward pass to the update.
inline std::int64_t filter_owners(const Im2colLayout& layout, std::int64_t threads, std::int64_t channels) {
  const bool outweighs =
      layout.groups == 1 && std::int64_t{layout.taps()} * layout.filters >= layout.input_pixels();
  return outweighs ? std::clamp<std::int64_t>(channels / 16, 1, threads) : 1;
}

template <class T>
constexpr std::int64_t bytes_of(std::int64_t elements) {
  return elements * std::int64_t{sizeof(T)};
}

/// This thread's own memory, which only ever grows, and keeps its contents.
template <class T>
T* workspace(std::int64_t elements) {
  thread_local std::vector<Tile> memory;
  memory.resize(std::max<std::size_t>(memory.size(), divide_up(elements * sizeof(T), sizeof(Tile))));
  return memory[0].as<T>();
}

/// Calls `visit` with the start of each vector of `count` elements. The last may overlap the one before.
template <class T>
[[gnu::always_inline]] inline void each_vector(std::int64_t count, auto visit) {
  for (std::int64_t at = 0; at < count; at += lanes<T>) visit(std::min(at, count - lanes<T>));
}

/// The rows or the terms of a product of plain matrices.
inline std::vector<Entry> evenly_spaced(std::int64_t count, Entry step) {
  std::vector<Entry> list(count);
  for (std::int64_t i = 0; i < count; ++i) list[i] = {i * step.source, i * step.row};
  return list;
}

/// A chunk's sums for this many columns stay in the cache.
inline constexpr std::int64_t widest_band = 1024;

/// The rows whose sums fit a buffer for one of the `bands` of `right`: at least `least`, and not far above a
/// thread's share of all.
template <class T>
std::int64_t rows_in_chunk(const Panels<T>& right, std::int64_t bands, std::int64_t least,
                           std::int64_t for_each_thread) {
  const std::int64_t fitting =
      std::clamp<std::int64_t>(buffer_elements * bands / (right.count() * right.pitch), least, 2048);
  return std::min(fitting, std::max<std::int64_t>(48, for_each_thread));
}
/// The threads that are worth waking to pack `panels` of so many `rows`.
inline std::int64_t packers_for(std::int64_t panels, std::int64_t rows, std::int64_t threads) {
  return std::clamp<std::int64_t>(panels * rows / 256, 1, std::min(panels, threads));
}

/// The epilogue of a kernel whose `items` each cover whole rows, and so can sum its `columns`.
inline Epilogue whole_row_epilogue(std::int64_t items, std::int64_t columns) {
  return {.sum_parts = columns <= tile_capacity ? items : 0};
}
/// The same where rows are cut into `bands`. Narrow ones would starve the interpreter.
inline std::optional<Epilogue> banded_epilogue(std::int64_t items, std::int64_t columns, std::int64_t bands) {
  if (bands == 1) return whole_row_epilogue(items, columns);
  return columns >= 64 * bands ? std::optional(Epilogue{}) : std::nullopt;
}

/// For a copy of the source, whose rows must not evict each other from the caches.
inline std::int64_t staging_pitch(std::int64_t columns) { return round_up(columns, 32) + 16; }

/// About the pixels of the source that `rows` of the target read.
inline Range source_of(Range rows, std::int64_t target_pixels, std::int64_t source_pixels) {
  const double scale = static_cast<double>(source_pixels) / static_cast<double>(target_pixels);
  return {static_cast<std::int64_t>(rows.first * scale), static_cast<std::int64_t>(rows.count * scale)};
}

/// Copies one group's `filter` to panels, with a row for each tap and channel of the source, and a column for
/// each channel of the target from `first` on.
template <class T>
void pack_filter(const Panels<T>& panels, std::int64_t first, const T* filter, const Im2colLayout& layout,
                 bool backward) {
  const Matrix<const T> own{filter, layout.columns()};
  if (backward) {
    for (std::int64_t tap = 0; tap < layout.taps(); ++tap)
      panels.fill({tap * layout.group_filters(), layout.group_filters()},
                  own.from(0, tap * layout.group_channels() + first));
  } else {
    panels.fill_transposed(own.from(first, 0));
  }
}

/// Runs an epilogue on a block of a result whose rows are `width` long. Whole rows must be dense.
template <class T>
void run_on(const LoopKernel::Runner& program, Matrix<T> block, Range rows, Range columns,
            std::int64_t width) {
  const std::int64_t together = columns.count == width ? rows.count : 1;
  for (std::int64_t row = 0; row < rows.count; row += together) {
    const std::int64_t first = (rows.first + row) * width + columns.first;
    program.run(first, first + together * columns.count,
                reinterpret_cast<std::byte*>(block.from(row, 0).data));
  }
}

struct GemmSetup {
  MatmulProblem problem;
  std::int64_t threads;
  /// Which of the call's operands is the left one.
  int left = 0;
  /// The threads that should each keep their own columns of the right one.
  std::int64_t column_owners = 1;
  /// The right one comes in panels.
  bool is_packed = false;
};

/// A task's addresses, and its epilogue if it has one.
template <class T>
struct Bound {
  /// `left` is the operand that the product's rows come from.
  Bound(const Task& task, std::span<std::byte* const> addresses, int left) {
    const Call& call = *task.call;
    const auto at = [&](SlotId slot) {
      return slot == none ? nullptr : reinterpret_cast<T*>(addresses[slot]);
    };
    source = at(call.operands.at(left));
    other = at(call.operands.at(1 - left));
    packed = at(call.workspace);
    result = at(call.results[0]);
    if (call.config->epilogue) program.emplace(task, addresses);
  }

  std::optional<LoopKernel::Runner> start_program() const {
    return program ? std::optional<LoopKernel::Runner>(*program) : std::nullopt;
  }

  /// Runs the program on a block whose rows are `width` long, or stores it. `spare` has room for a copy.
  void hand_on(const std::optional<LoopKernel::Runner>& runner, Matrix<T> sums, T* spare, Range rows,
               Range columns, std::int64_t width) const {
    const bool whole = columns.count == width;
    if (!runner)
      return copy(Matrix<T>{result, width}.from(rows.first, columns.first), sums, rows.count, columns.count,
                  whole);
    // Whole rows run as one stretch, for which they must be dense.
    const Matrix<T> block = whole && sums.pitch != width ? Matrix<T>{spare, width} : sums;
    if (block.data != sums.data) copy(block, sums, rows.count, width, true);
    run_on(*runner, block, rows, columns, width);
  }

  /// Adds the elements that the program will read and write for a block of the result.
  void prefetch(Prefetcher& prefetcher, std::int64_t width, Range rows, Range columns) const {
    if (!program) return;
    for (const auto& [memory, bytes] : program->body().streams())
      prefetcher.add(memory, bytes, width, rows, columns);
  }

  const T* source;
  const T* other;
  T* packed;
  T* result;
  std::optional<LoopKernel> program;
};

/// The windows slide over the source. The other operand is the filter or the output's gradient.
template <class T>
struct BoundConv : Bound<T> {
  BoundConv(const Task& task, std::span<std::byte* const> addresses, const Im2colLayout& layout,
            bool backward)
      : Bound<T>(task, addresses, backward ? 1 : 0), windows(layout, backward) {}

  Windows windows;
};

}  // namespace lamina::detail::cpu
