#pragma once

// A convolution's column matrix is never written. Its element (pixel, term) lies at the sum of two offsets,
// as long as the pixels are of one kind: they meet the same taps, and those all fall inside the source.
// So padding, and the gaps of a strided data gradient, cost nothing.

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "framework/graph/im2col_layout.hpp"

namespace lamina::detail::cpu {

/// A pixel or a term: its share of the offset in the source, and where its row of the other operand or of the
/// result starts.
struct Entry {
  std::int64_t source;
  std::int64_t row;
};
using Entries = std::span<const Entry>;

struct Range {
  std::int64_t first;
  std::int64_t count;

  std::int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
  /// Piece `index` of `total` things, cut into `pieces` nearly equal multiples of `unit`.
  static Range piece(std::int64_t index, std::int64_t pieces, std::int64_t total, std::int64_t unit = 1);
};

/// Cuts the target's pixels into chunks, each a box and also a stretch of rows.
class Chunks {
 public:
  struct Chunk {
    /// Samples, depth, height and width.
    std::array<Range, 4> box;
    Range rows;
  };

  /// Of at most `rows` rows, and if it can a multiple of `sharers` of them.
  Chunks(const Im2colLayout& layout, bool backward, std::int64_t rows, std::int64_t sharers);
  std::int64_t size() const { return outer_ * pieces_; }
  std::int64_t most_rows() const { return (extents_[cut_] + pieces_ - 1) / pieces_ * inner_; }
  Chunk operator[](std::int64_t index) const;

 private:
  std::array<std::int64_t, 4> extents_;
  int cut_ = 3;
  std::int64_t inner_ = 1;
  std::int64_t outer_ = 1;
  std::int64_t pieces_ = 1;
};

class Windows {
 public:
  /// The source is the input, or `backward` the output.
  Windows(const Im2colLayout& layout, bool backward);

  using Visit = std::function<void(std::int64_t origin, Entries pixels, Entries terms)>;
  /// Terms are taps times `channels`. A source pixel is `source_pitch` elements, and the other two are those
  /// of the matrices that have a row for each pixel and for each term.
  struct Sizes {
    std::int64_t channels;
    std::int64_t source_pitch;
    std::int64_t pixel_pitch;
    std::int64_t term_pitch;
    bool operator==(const Sizes&) const = default;
  };
  /// Visits each kind of pixel in `chunk` with its terms. Their offsets in the source start from `origin`.
  void each_kind(const Chunks::Chunk& chunk, const Sizes& sizes, const Visit& visit) const;

 private:
  /// A position of the target and the first of the source that it reads, or a tap and its distance from that.
  struct Pair {
    int own;
    int source;
  };
  struct Kind {
    std::vector<Pair> taps;
    std::vector<Pair> positions;
  };
  struct Axis {
    std::int64_t source;
    std::int64_t kernel;
    std::vector<Kind> kinds;
  };
  static Axis sort_positions(const ConvAxis& axis, bool backward);

  std::array<Axis, 3> axes_;
  /// Tells these windows from all others, for the lists that a thread keeps.
  std::uint64_t serial_;
};

}  // namespace lamina::detail::cpu
