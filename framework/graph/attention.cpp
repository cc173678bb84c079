// Attention in ops, under a name for which a backend may have a kernel.

#include <lamina/graph/attention.hpp>

#include <cmath>
#include <limits>
#include <numbers>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

/// A real mask is added to the scores. One of true and false that a model's real input converted would add 1.
void check_not_converted(Value mask) {
  Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  NodeId id = trace.id(mask);
  for (; !trace.step.made_real.contains(id); id = graph[id].inputs[0]) {
    if (!graph[id].is_view() && !graph[id].is(Fn::cast)) return;
  }
  const std::string complaint =
      "attention: a mask of booleans, or of 0 and 1, came through a real input of the model and would be "
      "added to the scores: declare that as input<bool>";
  if (graph[graph[id].inputs[0]].dtype == DType::boolean) throw Error(complaint);
  trace.refuse(amax(mask) == 1 && amin(mask) >= 0, complaint);
}

/// All are [batch, heads, length, width] here.
class Composed {
 public:
  Composed(Value query, Value key, Value value, const AttentionOptions& options)
      : query_(transpose(query, 1, 2)),
        key_(transpose(key, 1, 2)),
        value_(transpose(value, 1, 2)),
        scale_(1 / std::sqrt(static_cast<double>(query.shape()[3]))),
        rate_(options.dropout) {
    Value scores = widened(matmul(query_, transpose(key_, 2, 3))) * scale_;
    const Shape shape = scores.shape();
    if (options.causal)
      scores = where(positions(shape, 3, DType::i32) <= positions(shape, 2, DType::i32), scores, never);
    if (options.mask) {
      const Shape given = options.mask->shape();
      require(broadcast_shapes("attention's mask", given, shape) == shape, "attention",
              "the mask is larger than [batch, heads, queries, keys]", {"mask", given}, {"scores", shape});
      const Value mask = *options.mask;
      if (is_real(mask.dtype())) check_not_converted(mask);
      scores = is_real(mask.dtype()) ? scores + mask : where(mask, scores, never);
    }
    const Value largest = detach(amax(scores, 3, true));
    const Value terms = exp(scores - where(largest == never, 0, largest));
    const Value total = sum(terms, 3, true);
    weights_ = terms / where(total == 0, 1, total);
    log_sum_exp_ = squeeze(where(total == 0, -never, (largest + log(total)) * std::numbers::log2e), 3);
    const bool valid = rate_ >= 0 && rate_ <= 1;
    if (!valid) fail("attention: dropout must be from 0 to 1, not {}", rate_);
    if (rate_ == 0) return;
    if (!options.random) fail("attention: dropout needs the option `random`");
    random_key_ = RandomState::next_key(*options.random);
  }

  Value output() const {
    return transpose(matmul(cast(dropped(weights_), as_real(value_).dtype()), value_), 1, 2);
  }
  Value log_sum_exp() const { return log_sum_exp_; }
  const std::optional<Value>& random_key() const { return random_key_; }

  /// For the query, the key and the value.
  std::vector<Value> gradients(Value upstream) const {
    const Value g = transpose(upstream, 1, 2);
    const Value by_weight = dropped(widened(matmul(g, transpose(value_, 2, 3))));
    const Value by_score =
        cast(weights_ * (by_weight - sum(weights_ * by_weight, 3, true)) * scale_, g.dtype());
    return {transpose(matmul(by_score, key_), 1, 2),
            transpose(matmul(transpose(by_score, 2, 3), query_), 1, 2),
            transpose(matmul(transpose(cast(dropped(weights_), g.dtype()), 2, 3), g), 1, 2)};
  }

 private:
  Value dropped(Value x) const {
    return random_key_
               ? where(uniform(*random_key_, x.shape()) >= rate_, x * (rate_ < 1 ? 1 / (1 - rate_) : 0), 0)
               : x;
  }

  Value query_, key_, value_, weights_, log_sum_exp_;
  double scale_;
  double rate_;
  std::optional<Value> random_key_;
};

/// Whether the kernel could do the work: in bf16, with at most a mask of keys.
bool suits_kernel(DType dtype, const AttentionOptions& options) {
  if (product_precision(dtype) != Precision::bf16 || options.dropout == 1) return false;
  if (!options.mask) return true;
  const Shape mask = options.mask->shape();
  return !is_real(options.mask->dtype()) && mask.rank() == 4 && mask[1] * mask[2] == 1;
}

Value general_attention(Value query, Value key, Value value, const AttentionOptions& options) {
  std::vector operands{query, key, value};
  if (options.mask) operands.push_back(*options.mask);
  return composite(Attention{options.causal, options.dropout}, operands,
                   {Composed(query, key, value, options).output()});
}

/// `options` with the lengths and the alignment to the end as part of the mask.
AttentionOptions with_one_mask(AttentionOptions options, const Shape& query, const Shape& key) {
  if (options.causal && options.causal_from_end)
    fail("attention: it can't be both `causal` and `causal_from_end`");
  const bool is_plain_causal = options.causal_from_end && !options.lengths && query[1] == key[1];
  options.causal |= is_plain_causal;
  std::optional<Value> seen;
  if (options.lengths)
    seen = reshape(within_lengths("attention", *options.lengths, key[0], key[1]), {key[0], 1, 1, key[1]});
  if (options.causal_from_end && !is_plain_causal) {
    const Value keys =
        options.lengths ? reshape(cast(*options.lengths, DType::i64), {-1, 1, 1, 1}) : Value(key[1]);
    const Value earlier = arange(key[1]) <= unsqueeze(arange(query[1]), 1) + (keys - query[1]);
    seen = seen ? *seen && earlier : earlier;
  }
  if (!seen) return options;
  if (options.mask && is_real(options.mask->dtype())) check_not_converted(*options.mask);
  options.mask = !options.mask                    ? *seen
                 : is_real(options.mask->dtype()) ? where(*seen, *options.mask, never)
                                                  : *seen && *options.mask;
  return options;
}

Value with_heads(Value x, std::int64_t heads) {
  Shape shape = x.shape();
  if (shape[2] == heads) return x;
  const Value repeated = broadcast_to(unsqueeze(x, 3), shape.inserted(3, heads / shape[2]));
  shape[2] = heads;
  return reshape(repeated, shape);
}

}  // namespace

Value self_attention(Value packed, const AttentionOptions& options) {
  const auto part = [&](int which) { return select(packed, 2, which); };
  if (!suits_kernel(packed.dtype(), options)) return general_attention(part(0), part(1), part(2), options);
  packed = cast(packed, DType::bf16);
  const Composed composed(part(0), part(1), part(2), options);

  const Shape shape = packed.shape();
  SelfAttention pass{options.causal, options.mask.has_value(), options.dropout};
  std::vector operands{packed};
  if (options.mask) {
    const Value seen = broadcast_to(cast(*options.mask, DType::boolean), {shape[0], 1, 1, shape[1]});
    operands.push_back(reshape(seen, {shape[0], shape[1]}));
  }
  if (composed.random_key())
    operands.insert(operands.end(), {*composed.random_key(), arange(shape[0], DType::i64)});

  const auto backward = [=](Value g, Value output, int which) mutable {
    if (which != 0) return Value();
    pass.backward = true;
    const Node second{Op::result, DType::f32, composed.log_sum_exp().shape(), {}, Position{1}};
    std::vector<Value> all = operands;
    all.insert(all.end(), {Trace::current().add(second, {output}), g, sum(widened(g) * output, 3)});
    return composite(pass, all, {stack(composed.gradients(g), 2)});
  };
  return composite(pass, operands, {composed.output(), composed.log_sum_exp()}, backward);
}

}  // namespace detail

Value attention(Value query, Value key, Value value, const AttentionOptions& options) {
  const Shape q = query.shape();
  const Shape k = key.shape();
  const Shape v = value.shape();
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || q[0] != k[0] || q[2] % k[2] != 0 || q[3] != k[3] ||
      k.erased(3) != v.erased(3)) {
    detail::fail("attention: query {}, key {} and value {} don't fit as [batch, length, heads, width]", q, k,
                 v);
  }
  const AttentionOptions masked = detail::with_one_mask(options, q, k);
  key = detail::with_heads(key, q[2]);
  value = detail::with_heads(value, q[2]);
  const DType dtype = std::max({query.dtype(), key.dtype(), value.dtype()});
  if (q[1] == k[1] && q[3] == v[3] && is_real(dtype) && detail::suits_kernel(dtype, masked))
    return detail::self_attention(stack({query, key, value}, 2), masked);
  return detail::general_attention(query, key, value, masked);
}

Value rotary_embedding(Value x, Value positions, const RotaryOptions& options) {
  const Shape shape = x.shape();
  const Shape given = positions.shape();
  if (shape.rank() != 4 || shape[3] % 2 != 0 ||
      (given != Shape{shape[1]} && given != Shape{shape[0], shape[1]}))
    detail::fail(
        "rotary_embedding: input {} and positions {} don't fit as [batch, length, heads, an even width] and "
        "[length] or [batch, length]",
        shape, given);
  if (std::isnan(options.base) || options.base <= 0)
    detail::fail("rotary_embedding: the base must be positive, not {}", options.base);
  x = detail::as_real(x);
  const Value wide = detail::widened(x);
  const std::int64_t pairs = shape[3] / 2;
  const Value rates = exp(arange(pairs, DType::f64) * (-std::log(options.base) / static_cast<double>(pairs)));
  const Value angles =
      reshape(cast(positions, wide.dtype()), {-1, shape[1], 1, 1}) * cast(rates, wide.dtype());
  const int axis = options.interleaved ? 4 : 3;
  const std::vector<Value> parts =
      unbind(reshape(wide, shape.erased(3).inserted(3, pairs).inserted(axis, 2)), axis);
  const Value cosine = cos(angles), sine = sin(angles);
  return cast(
      reshape(stack({parts[0] * cosine - parts[1] * sine, parts[1] * cosine + parts[0] * sine}, axis), shape),
      x.dtype());
}

}  // namespace lamina
