#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/windows.hpp"

namespace lamina::detail::cpu {

/// Brings what a thread will need next into its cache, a little at a time, while it multiplies.
class CacheWarmer {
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

  void fetch(std::int64_t lines) {
    for (; lines > 0 && next_ < count_; --lines) {
      Block& block = blocks_[next_];
      __builtin_prefetch(block.row + done_, 0, 2);
      done_ += 64;
      if (done_ < block.length) continue;
      done_ = 0;
      --block.rows > 0 ? void(block.row += block.pitch) : void(++next_);
    }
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
