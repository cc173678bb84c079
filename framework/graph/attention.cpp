// Attention in ops, and beside them the kernel that a backend may run in their place.

#include <lamina/graph/attention.hpp>

#include <cmath>
#include <limits>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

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
              "the mask is larger than [batch, heads, queries, keys]", given, shape);
      const Value mask = *options.mask;
      scores = is_real(mask.dtype()) ? scores + mask : where(mask, scores, never);
    }
    const Value largest = detach(amax(scores, 3, true));
    const Value terms = exp(scores - where(largest == never, 0, largest));
    const Value total = sum(terms, 3, true);
    weights_ = terms / where(total == 0, 1, total);
    const bool valid = rate_ >= 0 && rate_ <= 1;
    if (!valid) fail("attention: dropout must be from 0 to 1, not {}", rate_);
    if (rate_ == 0) return;
    if (!options.random) fail("attention: dropout needs the option `random`");
    random_key_ = RandomState::next_key(*options.random);
  }

  Value output() const {
    return transpose(matmul(cast(dropped(weights_), as_real(value_).dtype()), value_), 1, 2);
  }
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

  Value query_, key_, value_, weights_;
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

Value kernel(const Attention& pass, std::vector<Value> inputs, const std::vector<Value>& extras) {
  inputs.insert(inputs.end(), extras.begin(), extras.end());
  const auto custom = std::make_shared<const Custom>(CustomOp{"attention"}, false, pass);
  const Shape rows{pass.batch * pass.length, (pass.backward ? 3 : 1) * pass.heads * pass.width};
  return Trace::current().add({Op::custom, DType::bf16, rows, {}, custom}, inputs);
}

/// The first of `inputs` is in ops, the second a kernel, and any other is there for `backward`.
Value either(std::vector<Value> inputs, Backward backward) {
  const Shape shape =
      std::exchange(inputs[0], reshape(cast(inputs[0], DType::bf16), inputs[1].shape())).shape();
  const Node node{Op::either, DType::bf16, inputs[1].shape(), {}, {}, std::move(backward)};
  return reshape(Trace::current().add(node, inputs), shape);
}

}  // namespace

Value self_attention(Value packed, const AttentionOptions& options) {
  const bool suits = suits_kernel(packed.dtype(), options);
  if (suits) packed = cast(packed, DType::bf16);
  const Composed composed(select(packed, 2, 0), select(packed, 2, 1), select(packed, 2, 2), options);
  if (!suits) return composed.output();

  const Shape shape = packed.shape().erased(2);
  const Attention forward{
      shape[0], shape[1], shape[2], shape[3], options.causal, options.mask.has_value(), options.dropout};
  std::vector<Value> extras;
  if (options.mask)
    extras.push_back(cast(broadcast_to(*options.mask, {shape[0], 1, 1, shape[1]}), DType::boolean));
  if (composed.random_key()) extras.push_back(*composed.random_key());
  const Value output = kernel(forward, {packed}, extras);

  const auto backward = [=](Value g, Value, int) {
    Attention pass = forward;
    pass.backward = true;
    const Value totals =
        Trace::current().add({Op::byproduct, DType::f32, {shape[0], shape[2], shape[1]}}, {output});
    const Value sums = sum(reshape(widened(g) * output, shape), 3);
    // Gradients of this gradient flow through the ops.
    return either(
        {stack(composed.gradients(reshape(g, shape)), 2), kernel(pass, {packed, totals, g, sums}, extras)},
        [](Value outer, Value, int) { return outer; });
  };
  return either({detach(composed.output()), output, packed}, backward);
}

}  // namespace detail

Value attention(Value query, Value key, Value value, const AttentionOptions& options) {
  const Shape q = query.shape();
  const Shape k = key.shape();
  const Shape v = value.shape();
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || q.erased(1) != k.erased(1) ||
      k.erased(3) != v.erased(3)) {
    detail::fail("attention: query {}, key {} and value {} don't fit as [batch, length, heads, width]", q, k,
                 v);
  }
  const DType dtype = std::max({query.dtype(), key.dtype(), value.dtype()});
  if (q == k && k == v && is_real(dtype) && detail::suits_kernel(dtype, options))
    return detail::self_attention(stack({query, key, value}, 2), options);
  return detail::Composed(query, key, value, options).output();
}

}  // namespace lamina
