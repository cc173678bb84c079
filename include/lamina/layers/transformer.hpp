#pragma once

// Attention over sequences [batch, steps, width]. A padding mask is [batch, keys], as PyTorch's
// `key_padding_mask`: a true or non-zero integer hides that key, and a real is added to its scores.

#include <cstdint>
#include <optional>

#include <lamina/layers/activations.hpp>

namespace lamina {
namespace detail {
struct MultiHeadAttention;
struct TransformerBlock;

constexpr Shape attended(const char* layer, const Shape& in, int heads) {
  require(in.rank() == 2 && heads > 0 && in[1] % heads == 0, layer,
          "the input must be [steps, width], and the heads must divide the width", {"input", in},
          {"heads", {heads}});
  return in;
}
}  // namespace detail

/// Causal `attention` for a layer of your own. Under a `KeyValueCache` it adds the keys and the values to the
/// layer's part of that, and attends to all that it holds.
Value causal_attention(Scope& self, Value query, Value key, Value value);
/// The position of each step of `x` [batch, steps, ...], as integers [batch, steps]. They follow those in any
/// cache.
Value token_positions(Value x);

/// For `multi_head_attention`.
struct MultiHeadAttentionOptions {
  /// Of the attention weights.
  double dropout = 0;
  /// Whether each step sees only itself and earlier ones.
  bool causal = false;
  bool bias = true;
};

struct detail::MultiHeadAttention {
  int heads;
  MultiHeadAttentionOptions options;

  constexpr Shape output(Shape in) const { return attended("multi_head_attention", in, heads); }
  /// Takes `(x)`, `(x, memory)` or `(x, keys, values)`, and after any of them a padding mask.
  Value operator()(Scope& self, Value x, std::optional<Value> second = {}, std::optional<Value> third = {},
                   std::optional<Value> fourth = {}) const;
};
/// torch.nn.MultiheadAttention, batch first. It gives the output alone, without the attention weights.
constexpr detail::MultiHeadAttention multi_head_attention(int heads,
                                                          const MultiHeadAttentionOptions& options = {}) {
  return {heads, options};
}

/// For `transformer_block`.
struct TransformerOptions {
  /// The width inside the feed-forward part.
  std::int64_t hidden = 2048;
  double dropout = 0.1;
  Activation activation = relu();
  /// Whether each part normalises its input, rather than its sum with the input.
  bool norm_first = false;
  bool causal = false;
  /// Of the layer norms.
  double epsilon = 1e-5;
  bool bias = true;
};

struct detail::TransformerBlock {
  int heads;
  TransformerOptions options;

  constexpr Shape output(Shape in) const { return attended("transformer_block", in, heads); }
  Value operator()(Scope& self, Value x, std::optional<Value> padding = {}) const;
};
/// torch.nn.TransformerEncoderLayer, batch first.
constexpr detail::TransformerBlock transformer_block(int heads, const TransformerOptions& options = {}) {
  return {heads, options};
}

}  // namespace lamina
