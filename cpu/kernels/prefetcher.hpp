#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

using Line = const std::byte*;

/// Brings what a thread will need next into its cache, a little at a time, while it multiplies.
class Prefetcher {
 public:
  /// A block of a matrix whose rows have `width` elements of `bytes` each. It keeps the first few blocks.
  void add(const void* matrix, std::int64_t bytes, std::int64_t width, Range rows, Range columns) {
    if (count_ == blocks_.size()) return;
    const std::byte* first =
        static_cast<const std::byte*>(matrix) + (rows.first * width + columns.first) * bytes;
    const std::int64_t together = columns.count == width ? rows.count : 1;
    if (rows.count > 0 && columns.count > 0)
      blocks_[count_++] = {first, together * columns.count * bytes, width * bytes, rows.count / together};
  }

  /// Lists the next few lines at `list`, and returns the end of those.
  Line* take(std::int64_t lines, Line* list) {
    while (lines > 0 && next_ < count_) {
      Block& block = blocks_[next_];
      const Line first = block.row + done_;
      const std::int64_t count = std::min(lines, divide_up(block.length - done_, 64));
#pragma GCC unroll 1
      for (std::int64_t line = 0; line < count; ++line) *list++ = first + 64 * line;
      lines -= count;
      done_ += 64 * count;
      if (done_ < block.length) break;
      done_ = 0;
      --block.rows > 0 ? void(block.row += block.pitch) : void(++next_);
    }
    return list;
  }

 private:
  struct Block {
    const std::byte* row;
    std::int64_t length;
    std::int64_t pitch;
    std::int64_t rows;
  };
  std::array<Block, 6> blocks_{};
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::int64_t done_ = 0;
};

}  // namespace lamina::detail::cpu
