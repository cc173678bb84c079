#pragma once

#include <cstdint>
#include <optional>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Embedding;
struct PositionalEmbedding;
}  // namespace detail

/// For `embedding`.
struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient. It counts from the end when negative.
  std::optional<std::int64_t> padding_index = std::nullopt;
};

struct detail::Embedding {
  std::int64_t count;
  std::int64_t width;
  EmbeddingOptions options;

  constexpr Shape output(Shape in) const {
    const Shape table{count, width};
    require(count > 0 && width > 0, "embedding", "the table's sizes must be positive", {"input", in},
            {"table", table});
    const std::int64_t row = options.padding_index.value_or(0);
    require(row >= -count && row < count, "embedding", "the padding index is outside the table",
            {"index", {row}}, {"table", table});
    return in.inserted(in.rank(), width);
  }
  Value operator()(Scope& self, Value indices) const;
};
/// torch.nn.Embedding: replaces each index by its row of a [count, width] table.
constexpr detail::Embedding embedding(std::int64_t count, std::int64_t width,
                                      const EmbeddingOptions& options = {}) {
  return {count, width, options};
}

struct detail::PositionalEmbedding {
  std::int64_t length;

  constexpr Shape output(Shape in) const {
    require(in.rank() == 2 && in[0] <= length, "positional_embedding",
            "the input must be [steps, width], and no longer than the table", {"input", in},
            {"table length", {length}});
    return in;
  }
  Value operator()(Scope& self, Value x) const;
};
/// Adds a learned row to each step of a sequence of at most `length` steps.
constexpr detail::PositionalEmbedding positional_embedding(std::int64_t length) { return {length}; }

}  // namespace lamina
