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
  /// Integers [batch]: how many keys each sample has. The others are hidden.
  std::optional<Value> lengths = std::nullopt;
  /// Causal, but the last query sees all of its sample's keys, as when the earlier ones come from a cache.
  bool causal_from_end = false;
};

/// Scaled dot-product attention. Arguments and result are [batch, length, heads, width]. The key and the
/// value may have fewer heads, each of which serves so many of the query's in a row.
Value attention(Value query, Value key, Value value, const AttentionOptions& options = {});

/// For `rotary_embedding`.
struct RotaryOptions {
  double base = 10000;
  /// Pairs neighbours, as RoFormer and GPT-J do, instead of the two halves, as Llama does in transformers.
  bool interleaved = false;
};

/// Turns each pair of `x` [batch, length, heads, width] by an angle that grows with its `positions`, which
/// are [length] or [batch, length].
Value rotary_embedding(Value x, Value positions, const RotaryOptions& options = {});

}  // namespace lamina
