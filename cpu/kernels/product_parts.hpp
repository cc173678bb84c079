#pragma once

// What the three passes of a convolution share.

#include <optional>
#include <vector>

#include "cpu/kernels/multiply.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"

namespace lamina::detail::cpu {

/// Several such buffers share the second-level cache.
inline constexpr std::int64_t buffer_elements = 1 << 14;

/// Where the filter outweighs the source, threads divide its `channels` rather than the pixels. Each then
/// keeps its own weights in its cache, from the forward pass to the update.
inline std::int64_t filter_owners(const Im2colLayout& layout, std::int64_t threads, std::int64_t channels) {
  const bool outweighs =
      layout.groups == 1 && std::int64_t{layout.taps()} * layout.filters >= layout.input_pixels();
  return outweighs ? std::clamp<std::int64_t>(channels / 16, 1, threads) : 1;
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
    for (std::int64_t panel = 0; panel < panels.count(); ++panel)
      transpose(panels[panel], own.from(first + panel * panels.pitch, 0), panels.width(panel),
                layout.columns());
  }
}

/// Runs a product's program on a dense block of its result, whose rows are `width` long.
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

/// A task's addresses, and its program if it has one.
template <class T>
struct Bound {
  Bound(const Task& task, std::span<std::byte* const> addresses, const Im2colLayout& layout, bool backward)
      : windows(layout, backward) {
    const Product& product = *task.product;
    const auto at = [&](SlotId slot) {
      return slot == none ? nullptr : reinterpret_cast<T*>(addresses[slot]);
    };
    source = at(product.operands.at(backward ? 1 : 0));
    other = at(product.operands.at(backward ? 0 : 1));
    packed = at(product.workspace);
    result = at(product.result);
    if (product.engine.fuses) program.emplace(task, addresses);
  }

  /// Adds the elements that the program will read and write for a block of the result.
  void prefetch(Prefetcher& prefetcher, std::int64_t width, Range rows, Range columns) const {
    if (!program) return;
    for (const auto& [memory, bytes] : program->body().streams())
      prefetcher.add(memory, bytes, width, rows, columns);
  }

  Windows windows;
  /// The operand that windows slide over, and the filter or the upstream gradient.
  const T* source;
  const T* other;
  T* packed;
  T* result;
  std::optional<LoopKernel> program;
};

}  // namespace lamina::detail::cpu
