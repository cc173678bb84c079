#pragma once

// GPT-2 and Llama, with the parameter paths that transformers gives them.

#include <lamina/lamina.hpp>

namespace finetune {

using namespace lamina;

/// What a config.json says.
struct Architecture {
  bool is_gpt2;
  std::int64_t vocabulary, context, width, hidden;
  int depth, heads, key_heads;
  std::int64_t head_width;
  double epsilon, rotary_base;
  bool ties_embedding;
  /// The rank of the adapters on the projections of attention, or 0 for none.
  std::int64_t rank = 0;

  Value projection(Scope& self, const char* name, Value x, std::int64_t features) const {
    const auto layer = linear(features, {.bias = is_gpt2});
    const bool adapts = rank > 0 && std::string_view(name).find("attn.") != std::string_view::npos;
    return adapts ? self.apply(name, lora(layer, {.rank = rank, .alpha = 2.0 * rank}), x)
                  : self.apply(name, layer, x);
  }

  Value in_heads(Value x) const { return reshape(x, {x.shape()[0], x.shape()[1], -1, head_width}); }
  static Value joined(Value x) { return reshape(x, {x.shape()[0], x.shape()[1], -1}); }

  Value gpt2_block(Scope& self, Value x) const {
    const auto norm = layer_norm({.epsilon = epsilon});
    const std::vector<Value> parts =
        split(in_heads(projection(self, "attn.c_attn", self.apply("ln_1", norm, x), 3 * width)), heads, 2);
    x += projection(self, "attn.c_proj", joined(causal_attention(self, parts[0], parts[1], parts[2])), width);
    const Value inner = projection(self, "mlp.c_fc", self.apply("ln_2", norm, x), hidden);
    return x + projection(self, "mlp.c_proj", gelu(inner, {.approximate = true}), width);
  }

  Value llama_block(Scope& self, Value x) const {
    const auto norm = rms_norm({.epsilon = epsilon});
    const Value seen = self.apply("input_layernorm", norm, x);
    const auto part = [&](const char* name, int count) {
      return in_heads(projection(self, name, seen, count * head_width));
    };
    const auto turned = [&](Value each) {
      return rotary_embedding(each, token_positions(x), {.base = rotary_base});
    };
    const Value query = turned(part("self_attn.q_proj", heads)),
                key = turned(part("self_attn.k_proj", key_heads));
    x += projection(self, "self_attn.o_proj",
                    joined(causal_attention(self, query, key, part("self_attn.v_proj", key_heads))), width);
    const Value normed = self.apply("post_attention_layernorm", norm, x);
    const Value gate = silu(projection(self, "mlp.gate_proj", normed, hidden));
    return x +
           projection(self, "mlp.down_proj", gate * projection(self, "mlp.up_proj", normed, hidden), width);
  }

  /// The logits of the token that follows each.
  Value operator()(Scope& self, Value tokens) const {
    const std::string table = is_gpt2 ? "transformer.wte" : "model.embed_tokens";
    const auto block = [this](Scope& own, Value x) {
      return is_gpt2 ? gpt2_block(own, x) : llama_block(own, x);
    };
    Value x = self.apply(table, embedding(vocabulary, width), tokens);
    if (is_gpt2) x = self.apply("transformer.wpe", positional_embedding(context), x);
    x = self.apply(is_gpt2 ? "transformer.h" : "model.layers", repeat(depth, as_layer(block)), x);
    x = is_gpt2 ? self.apply("transformer.ln_f", layer_norm({.epsilon = epsilon}), x)
                : self.apply("model.norm", rms_norm({.epsilon = epsilon}), x);
    const auto head = linear(vocabulary, {.bias = false});
    return ties_embedding ? self.apply("lm_head", tied(table + ".weight", head), x)
                          : self.apply("lm_head", head, x);
  }
};

}  // namespace finetune
