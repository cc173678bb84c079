#pragma once

#include <optional>

#include <lamina/graph/random.hpp>

namespace lamina {

/// For `attention`.
struct AttentionOptions {
  /// Query `i` sees keys 0 to `i`.
  bool causal = false;
  /// Booleans that are true where a query may see a key, or reals that are added to the scores. It
  /// broadcasts to [batch, heads, queries, keys]. A query that sees no key gives zeros.
  std::optional<Value> mask = std::nullopt;
  /// The share of the weights that is dropped, by `random`.
  double dropout = 0;
  std::optional<Random> random = std::nullopt;
};

/// Scaled dot-product attention. Arguments and result are [batch, length, heads, width].
Value attention(Value query, Value key, Value value, const AttentionOptions& options = {});

}  // namespace lamina
