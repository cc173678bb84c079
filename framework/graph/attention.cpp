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

/// Each of `x`'s heads, repeated to make `heads`, as [batch, heads, length, width].
Value by_head(Value x, std::int64_t heads) {
  Shape shape = x.shape();
  const Value repeated = broadcast_to(unsqueeze(x, 3), shape.inserted(3, heads / shape[2]));
  const bool has_all = std::exchange(shape[2], heads) == heads;
  return transpose(has_all ? x : reshape(repeated, shape), 1, 2);
}

/// One attention: the operands of its composite, and the same in ops.
class Attending {
 public:
  /// The first three have one type.
  Attending(Value query, Value key, Value value, const AttentionOptions& options)
      : pass{options.causal || options.causal_from_end, options.causal_from_end, options.mask.has_value(),
             options.lengths.has_value(), options.dropout},
        operands{query, key, value},
        query_(transpose(query, 1, 2)),
        key_(by_head(key, query.shape()[2])),
        value_(by_head(value, query.shape()[2])),
        scale_(1 / std::sqrt(static_cast<double>(query.shape()[3]))) {
    const Value scores =
        masked(widened(matmul_with_float_range(query_, transpose(key_, 2, 3))) * scale_, options);
    const Value largest = detach(amax(scores, 3, true));
    const Value terms = exp(scores - where(largest == never, 0, largest));
    const Value total = sum(terms, 3, true);
    weights_ = terms / where(total == 0, 1, total);
    log_sum_exp_ = squeeze(where(total == 0, -never, (largest + log(total)) * std::numbers::log2e), 3);
    const bool valid = pass.dropout >= 0 && pass.dropout <= 1;
    if (!valid) fail("attention: dropout must be from 0 to 1, not {}", pass.dropout);
    if (pass.dropout == 0) return;
    if (!options.random) fail("attention: dropout needs the option `random`");
    random_key_ = RandomState::next_key(*options.random);
    operands.insert(operands.end(), {*random_key_, arange(query.shape()[0], DType::i64)});
  }

  /// The composite.
  Value output() const {
    const auto backward = [*this](Value g, Value result, int which) {
      if (which < 3) return gradient(g, result, which);
      if (which > 3 || !pass.masked) return Value();
      const Value by_mask = by_score(transpose(g, 1, 2));
      std::vector<int> shared;
      for (int axis = 0; axis < 4; ++axis) {
        if (operands[3].shape()[axis] == 1) shared.push_back(axis);
      }
      return sum(by_mask, shared, true);
    };
    return composite(pass, operands,
                     {transpose(matmul(cast(dropped(weights_), value_.dtype()), value_), 1, 2), log_sum_exp_},
                     backward);
  }

  /// Of a composite that has the same results.
  Value log_sum_exp(Value result) const { return later_result(result, 1); }

  /// For the query (0), the key or the value, from the composite's `result`.
  Value gradient(Value upstream, Value result, int which) const {
    const Value g = transpose(upstream, 1, 2);
    const Value slopes = cast(by_score(g) * scale_, g.dtype());
    Attention backward = pass;
    backward.backward = true;
    std::vector<Value> all = operands;
    all.insert(all.end(), {log_sum_exp(result), upstream, sum(widened(upstream) * result, 3)});
    const Value first = composite(
        backward, all,
        {transpose(matmul(slopes, key_), 1, 2), transpose(matmul(transpose(slopes, 2, 3), query_), 1, 2),
         transpose(matmul(transpose(cast(dropped(weights_), g.dtype()), 2, 3), g), 1, 2)});
    if (which == 0) return first;
    const Value own = later_result(first, which);
    const Shape shape = operands[which].shape();
    return own.shape() == shape ? own : sum(reshape(own, shape.inserted(3, -1)), 3);
  }

  Attention pass;
  std::vector<Value> operands;

 private:
  Value masked(Value scores, const AttentionOptions& options) {
    const Shape shape = scores.shape();
    if (options.causal && options.causal_from_end)
      fail("attention: it can't be both `causal` and `causal_from_end`");
    if (options.mask) {
      Shape given = options.mask->shape();
      require(broadcast_shapes("attention's mask", given, shape) == shape, "attention",
              "the mask is larger than [batch, heads, queries, keys]", {"mask", given}, {"scores", shape});
      const bool adds = is_real(options.mask->dtype());
      if (adds) check_not_converted(*options.mask);
      while (given.rank() < 4) given = given.inserted(0, 1);
      const Value mask =
          operands.emplace_back(reshape(cast(*options.mask, adds ? scores.dtype() : DType::boolean), given));
      scores = adds ? scores + mask : where(mask, scores, never);
    }
    const Value key = positions(shape, 3, DType::i32);
    Value keys = shape[3];
    if (options.lengths) {
      const Value within = within_lengths("attention", *options.lengths, shape[0], shape[3]);
      scores = where(reshape(within, {shape[0], 1, 1, -1}), scores, never);
      keys = reshape(
          operands.emplace_back(cast(clamp(cast(*options.lengths, DType::i64), 0, shape[3]), DType::i32)),
          {-1, 1, 1, 1});
    }
    const Value query = positions(shape, 2, DType::i32);
    return pass.causal ? where(key <= (pass.from_end ? query + (keys - shape[2]) : query), scores, never)
                       : scores;
  }

  Value by_score(Value g) const {
    const Value by_weight = dropped(widened(matmul(g, transpose(value_, 2, 3))));
    return weights_ * (by_weight - sum(weights_ * by_weight, 3, true));
  }

  Value dropped(Value x) const {
    const double rate = pass.dropout;
    return random_key_
               ? where(uniform(*random_key_, x.shape()) >= rate, x * (rate < 1 ? 1 / (1 - rate) : 0), 0)
               : x;
  }

  // These are [batch, heads, length, ...].
  Value query_, key_, value_, weights_, log_sum_exp_;
  double scale_;
  std::optional<Value> random_key_;
};

/// What attention over such operands multiplies.
DType operand_type(const std::vector<Value>& operands) {
  DType dtype = DType::boolean;
  for (const Value x : operands) dtype = promoted(dtype, as_real(x).dtype());
  return factor_type(product_precision(dtype));
}

/// Whether a GPU's kernel could read it packed: in halves, with at most a mask of keys.
bool suits_packing(const Attention& pass, const std::vector<Value>& operands) {
  if (!is_half(operands[0].dtype()) || pass.dropout == 1 || pass.has_lengths) return false;
  return !pass.masked ||
         (!is_real(operands[3].dtype()) && operands[3].shape()[1] * operands[3].shape()[2] == 1);
}

}  // namespace

Value self_attention(Value packed, const AttentionOptions& options) {
  packed = cast(packed, operand_type({packed}));
  const Attending parts(select(packed, 2, 0), select(packed, 2, 1), select(packed, 2, 2), options);
  const Value unpacked = parts.output();
  if (!suits_packing(parts.pass, parts.operands)) return unpacked;

  const Shape shape = packed.shape();
  SelfAttention pass{parts.pass.causal, parts.pass.masked, parts.pass.dropout};
  std::vector operands{packed};
  operands.insert(operands.end(), parts.operands.begin() + 3, parts.operands.end());
  if (pass.masked)
    operands[1] = reshape(broadcast_to(operands[1], {shape[0], 1, 1, shape[1]}), {shape[0], shape[1]});
  const auto backward = [=](Value g, Value output, int which) mutable {
    if (which != 0) return Value();
    pass.backward = true;
    std::vector<Value> all = operands;
    all.insert(all.end(), {parts.log_sum_exp(output), g, sum(widened(g) * output, 3)});
    return composite(pass, all,
                     {stack({parts.gradient(g, unpacked, 0), parts.gradient(g, unpacked, 1),
                             parts.gradient(g, unpacked, 2)},
                            2)});
  };
  return composite(pass, operands, {unpacked, parts.log_sum_exp(unpacked)}, backward);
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
  const DType dtype = detail::operand_type({query, key, value});
  return detail::Attending(cast(query, dtype), cast(key, dtype), cast(value, dtype), options).output();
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
