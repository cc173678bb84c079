#include <lamina/layers/transformer.hpp>

#include <array>
#include <string>
#include <vector>

#include <lamina/graph/attention.hpp>
#include <lamina/layers/basic.hpp>
#include <lamina/layers/linear.hpp>
#include <lamina/layers/normalization.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/cache_state.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/affine.hpp"

namespace lamina {
namespace {

using detail::fail;

Value key_mask(Value padding, const Shape& keys) {
  if (padding.shape() != keys.erased(-1)) {
    fail("attention to keys {} needs a padding mask {}, but got {}", keys, keys.erased(-1), padding.shape());
  }
  return reshape(is_real(padding.dtype()) ? padding : !padding, {keys[0], 1, 1, keys[1]});
}

/// Projects the queries, keys and values in `sources`, or the one sequence that is all three, and attends.
Value project_and_attend(Scope& self, const std::vector<Value>& sources,
                         const detail::MultiHeadAttention& layer, const AttentionOptions& options) {
  const Shape in = sources[0].shape();
  const std::int64_t width = in[2];
  if (sources.size() > 1 && options.causal && detail::Trace::current().step.cache != nullptr)
    fail("under a key-value cache, attention to a memory can't be causal");
  // PyTorch packs the three weights into one unless their shapes differ.
  std::optional<Value> packed;
  if (sources.size() == 1 || (sources[1].shape()[2] == width && sources[2].shape()[2] == width)) {
    packed = self.parameter("in_proj_weight", {3 * width, width}, glorot_uniform());
  }
  std::optional<Value> bias;
  if (layer.options.bias) bias = self.parameter("in_proj_bias", {3 * width}, zeros());
  if (sources.size() == 1) {
    const Value all =
        reshape(detail::plus_bias(linear(sources[0], *packed), bias), {in[0], in[1], 3, layer.heads, -1});
    if (detail::Trace::current().step.cache == nullptr) return detail::self_attention(all, options);
    if (!options.causal || options.mask)
      fail("under a key-value cache, self-attention must be causal and have no padding mask");
    return causal_attention(self, select(all, 2, 0), select(all, 2, 1), select(all, 2, 2));
  }
  std::array<Value, 3> parts;
  for (int i = 0; i < 3; ++i) {
    const auto third = [&](Value all) { return slice(all, 0, i * width, (i + 1) * width); };
    const Shape shape = sources[i].shape();
    const Value weight =
        packed ? third(*packed)
               : self.parameter("qkv"[i] + std::string("_proj_weight"), {width, shape[2]}, glorot_uniform());
    const Value part = detail::plus_bias(linear(sources[i], weight), bias ? third(*bias) : bias);
    parts.at(i) = reshape(part, {shape[0], shape[1], layer.heads, -1});
  }
  return attention(parts[0], parts[1], parts[2], options);
}

}  // namespace

Value token_positions(Value x) {
  const Shape shape = x.shape();
  if (shape.rank() < 2) fail("token_positions: the input must be [batch, steps, ...], but is {}", shape);
  const detail::CachePass* const pass = detail::Trace::current().step.cache;
  if (pass == nullptr) return broadcast_to(arange(shape[1]), {shape[0], shape[1]});
  if (pass->positions.shape() != Shape{shape[0], shape[1]})
    fail("the key-value cache was given tokens {}, but this layer has {}", pass->positions.shape(), shape);
  return pass->positions;
}

Value causal_attention(Scope& self, Value query, Value key, Value value) {
  detail::CachePass* const pass = detail::Trace::current().step.cache;
  if (pass == nullptr) return attention(query, key, value, {.causal = true});
  const Value positions = token_positions(query);
  std::array fresh{key, value};
  for (Value& x : fresh) {
    if (x.shape().rank() != 4)
      fail("causal_attention: keys and values must be [batch, steps, heads, width], not {}", x.shape());
    token_positions(x);
    const DType factors = detail::factor_type(detail::product_precision(detail::as_real(x).dtype()));
    if (detail::is_half(factors)) x = cast(x, factors);
  }
  const auto shape_for = [&](Value x) { return x.shape().erased(1).inserted(1, pass->cache->capacity); };
  const auto storage_for = [&](Value x) { return Variable(Tensor::full(shape_for(x), 0, x.dtype())); };
  const std::pair place(self.path(), pass->calls[self.path()]++);
  auto& entries = pass->cache->entries;
  if (!entries.contains(place))
    entries.emplace(place, std::array{storage_for(fresh[0]), storage_for(fresh[1])});
  const std::array<Variable, 2>& held = entries.at(place);
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (held.at(i).shape() != shape_for(fresh.at(i)) || held.at(i).dtype() != fresh.at(i).dtype())
      fail("the key-value cache has served another model");
    held.at(i).assign(
        detail::put(held.at(i), 1, reshape(positions, {positions.shape()[0], -1, 1, 1}), fresh.at(i)));
  }
  return attention(query, held[0], held[1],
                   {.lengths = select(positions, 1, -1) + 1, .causal_from_end = true});
}

Value detail::MultiHeadAttention::operator()(Scope& self, Value x, std::optional<Value> second,
                                             std::optional<Value> third, std::optional<Value> fourth) const {
  const std::int64_t width = output(x.shape().erased(0))[1];
  std::vector sources{x};
  for (const std::optional<Value>& given : {second, third, fourth}) {
    if (given) sources.push_back(*given);
  }
  std::optional<Value> padding;
  if (sources.size() == 4 || sources.back().shape().rank() < 3) {
    padding = sources.back();
    sources.pop_back();
  }
  if (sources.size() == 2) sources.push_back(sources[1]);
  for (std::size_t i = 1; i < sources.size(); ++i) {
    const Shape shape = sources[i].shape();
    if (!is_real(sources[i].dtype())) {
      fail("multi_head_attention: {} {} is neither real keys nor a padding mask [batch, keys]",
           sources[i].dtype(), shape);
    }
    if (shape.rank() != 3 || shape[0] != x.shape()[0] || shape[1] != sources[1].shape()[1]) {
      fail("multi_head_attention: queries {} don't fit keys {} and values {}", x.shape(), sources[1].shape(),
           sources[2].shape());
    }
  }

  AttentionOptions chosen{.causal = options.causal};
  if (padding) chosen.mask = key_mask(*padding, sources.back().shape());
  if (dropout(options.dropout).rate > 0 && self.training()) {
    chosen.dropout = options.dropout;
    chosen.random = self.random();
  }
  const auto out_proj = [&](Scope& inner, Value mixed) {
    const Value y = linear(width, {.bias = false})(inner, mixed);
    return options.bias ? detail::plus_bias(y, inner.parameter("bias", {width}, zeros())) : y;
  };
  return self.apply("out_proj", out_proj,
                    reshape(project_and_attend(self, sources, *this, chosen), x.shape()));
}

Value detail::TransformerBlock::operator()(Scope& self, Value x, std::optional<Value> padding) const {
  const std::int64_t width = output(x.shape().erased(0))[1];
  if (padding) key_mask(*padding, x.shape());  // or a sequence in its place would pass for a memory
  const auto drop = dropout(options.dropout);
  const auto attend = [&](Value in) {
    return self.apply("self_attn",
                      multi_head_attention(heads, {options.dropout, options.causal, options.bias}), in,
                      padding);
  };
  const auto feed_forward = [&](Value in) {
    const Value hidden = self.apply("linear1", linear(options.hidden, {options.bias}), in);
    return self.apply("linear2", linear(width, {options.bias}), drop(self, options.activation(self, hidden)));
  };
  const auto around = [&](const auto& part, const char* name, Value in) {
    const auto norm = layer_norm({.epsilon = options.epsilon, .bias = options.bias});
    return options.norm_first ? in + drop(self, part(self.apply(name, norm, in)))
                              : self.apply(name, norm, in + drop(self, part(in)));
  };
  return around(feed_forward, "norm2", around(attend, "norm1", x));
}

}  // namespace lamina
