#include <lamina/layers/losses.hpp>

#include <cmath>

#include <lamina/graph/variable.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"
#include "layers/reduced.hpp"

namespace lamina {
namespace {

using detail::Classification;
using detail::fail;
using detail::reduced;

template <class Options>
Loss with_options(Value (*loss)(Value, Value, const Options&), const Options& options) {
  return [=](Value output, Value target) { return loss(output, target, options); };
}

void note(const Classification& compared) {
  detail::Trace::current().step.classifications.push_back(compared);
}

Value precise(Value x) { return detail::widened(detail::as_real(x)); }

/// Gives an output and its target one real type, which has the digits for a sum.
void align(const char* loss, Value& output, Value& target) {
  if (output.shape() != target.shape())
    fail("{}: the output is {}, but the target is {}", loss, output.shape(), target.shape());
  output = precise(output);
  target = cast(target, output.dtype());
}

/// `weights` along `axis` of `x`, in its type.
Value weights_along(const char* loss, const std::vector<double>& weights, Value x, int axis) {
  for (const double weight : weights) {
    if (!std::isfinite(weight) || weight < 0)
      fail("{}: a weight must be finite and not negative, but one is {}", loss, weight);
  }
  return detail::along(Variable(Tensor({std::ssize(weights)}, weights).to(x.dtype())), axis, x);
}

/// A product in which an impossible class that has no share adds 0, rather than NaN.
Value share_of(Value share, Value logarithm) {
  return share * where(share == 0 && abs(logarithm) == HUGE_VAL, 0, logarithm);
}

Value against_probabilities(Value logits, Value target, int axis, std::optional<Value> weight,
                            const CrossEntropyOptions& options) {
  if (options.ignore_index) fail("cross_entropy: ignore_index needs labels, but the target is probabilities");
  note({logits, target, axis});
  const double smoothing = options.label_smoothing;
  Value share = cast(target, logits.dtype());
  if (smoothing > 0) share = (1 - smoothing) * share + smoothing / static_cast<double>(logits.shape()[axis]);
  if (weight) share = share * *weight;
  return reduced(-sum(share_of(share, log_softmax(logits, axis)), axis), options.reduction);
}

Value against_labels(Value logits, Value labels, int axis, std::optional<Value> weight,
                     const CrossEntropyOptions& options) {
  const Shape shape = logits.shape();
  Classification compared{logits, labels, axis};
  if (options.ignore_index) compared.counted = labels != *options.ignore_index;
  const auto if_counted = [&](Value x) { return compared.counted ? where(*compared.counted, x, 0) : x; };
  detail::Trace::current().check_indices(if_counted(labels), shape[axis], "label");

  const Value shifted = logits - detach(amax(logits, axis, true));
  const Value label = reshape(labels, labels.shape().inserted(axis, 1));
  const Value is_label = detail::positions(shape, axis, DType::i32) == label;
  const auto of_label = [&](Value x) { return sum(where(is_label, x, 0), axis); };
  const auto smoothed = [&, smoothing = options.label_smoothing](Value x) {
    const Value own = of_label(x);
    return smoothing > 0 ? (1 - smoothing) * own + smoothing * mean(x, axis) : own;
  };
  const Value expected = smoothed(weight ? share_of(*weight, log_softmax(logits, axis)) : shifted);
  const Value losses = if_counted(weight ? -expected : log(sum(exp(shifted), axis)) - expected);

  if (options.reduction == Reduction::mean && (weight || compared.counted))
    compared.denominator = sum(if_counted(weight ? of_label(*weight) : full({}, 1, logits.dtype())));
  note(compared);
  if (!compared.denominator) return reduced(losses, options.reduction);
  detail::Trace::current().step.losses_are_sums = false;
  return sum(losses) / where(*compared.denominator == 0, HUGE_VAL, *compared.denominator);
}

/// `y`, which was computed from `detach(x)`, with `slope` as its derivative by `x`.
Value with_slope(Value y, Value x, Value slope) {
  return detail::elementwise(detail::Fn::where, y.dtype(), {full({}, 1, DType::boolean), y, x},
                             [=](Value g, Value, int which) { return which == 1 ? g : g * slope; });
}

}  // namespace

Value cross_entropy(Value logits, Value target, const CrossEntropyOptions& options) {
  const Shape shape = logits.shape();
  if (shape.rank() < 2)
    fail("cross_entropy: the logits need a batch axis and a class axis, but are {}", shape);
  const int axis = shape.erased(0).position(options.axis) + 1;
  const bool soft = is_real(target.dtype()) && target.shape() == shape;
  if (!soft && target.shape() != shape.erased(axis)) {
    fail("cross_entropy: logits {0} need labels {1} or real probabilities {0}, but got {2} {3}", shape,
         shape.erased(axis), target.dtype(), target.shape());
  }
  const bool valid = options.label_smoothing >= 0 && options.label_smoothing <= 1;
  if (!valid) fail("cross_entropy: label smoothing must be from 0 to 1, not {}", options.label_smoothing);

  logits = precise(logits);
  std::optional<Value> weight;
  if (!options.weight.empty()) {
    if (std::ssize(options.weight) != shape[axis])
      fail("cross_entropy: there are {} classes, but {} weights", shape[axis], options.weight.size());
    weight = weights_along("cross_entropy", options.weight, logits, axis);
  }
  return (soft ? against_probabilities : against_labels)(logits, target, axis, weight, options);
}

Value binary_cross_entropy_with_logits(Value logits, Value target, const BinaryLogitsOptions& options) {
  constexpr const char* name = "binary_cross_entropy_with_logits";
  align(name, logits, target);
  note({logits, target});
  Value yes = target;
  if (const std::int64_t count = std::ssize(options.pos_weight); count > 0) {
    if (count != 1 && count != logits.shape()[-1])
      fail("{}: logits {} need 1 or {} pos_weights, not {}", name, logits.shape(), logits.shape()[-1], count);
    yes = yes * weights_along(name, options.pos_weight, logits, -1);
  }
  // No term is negative, so none cancels, and the exponential can't overflow.
  const Value no = 1 - target;
  const Value size = where(logits > 0, logits, -logits);
  return reduced(share_of(where(logits > 0, no, yes), size) + (yes + no) * log1p(exp(-size)),
                 options.reduction);
}

Value binary_cross_entropy(Value probabilities, Value target, const LossOptions& options) {
  align("binary_cross_entropy", probabilities, target);
  note({.scores = probabilities, .target = target, .threshold = 0.5});
  const Value fixed = detach(probabilities);
  // These slopes add up to PyTorch's, which is finite at 0 and 1 and still points the right way.
  const Value variance = maximum(probabilities * (1 - probabilities), 1e-12);
  const Value yes = with_slope(maximum(log(fixed), -100), probabilities, (1 - probabilities) / variance);
  const Value no = with_slope(maximum(log1p(-fixed), -100), probabilities, -probabilities / variance);
  return reduced((target - 1) * no - target * yes, options.reduction);
}

Value mse(Value output, Value target, const LossOptions& options) {
  align("mse", output, target);
  return reduced(square(output - target), options.reduction);
}

Value l1_loss(Value output, Value target, const LossOptions& options) {
  align("l1_loss", output, target);
  return reduced(abs(output - target), options.reduction);
}

Value huber(Value output, Value target, const HuberOptions& options) {
  align("huber", output, target);
  const double delta = options.delta;
  if (!std::isfinite(delta) || delta <= 0) fail("huber: delta must be positive and finite, not {}", delta);
  const Value error = output - target;
  // The inner `where` keeps the unused square finite, or its gradient would be NaN.
  const Value small = abs(error) < delta;
  return reduced(where(small, 0.5 * square(where(small, error, 0)), delta * (abs(error) - 0.5 * delta)),
                 options.reduction);
}

Value kl_div(Value log_probabilities, Value target, const KlDivOptions& options) {
  align("kl_div", log_probabilities, target);
  const Value share = options.log_target ? exp(target) : target;
  const Value logarithm = options.log_target ? target : log(where(target == 0, 1, target));
  return reduced(share_of(share, logarithm) - share_of(share, log_probabilities), options.reduction);
}

Loss cross_entropy(const CrossEntropyOptions& options) { return with_options(cross_entropy, options); }
Loss binary_cross_entropy_with_logits(const BinaryLogitsOptions& options) {
  return with_options(binary_cross_entropy_with_logits, options);
}
Loss binary_cross_entropy(const LossOptions& options) { return with_options(binary_cross_entropy, options); }
Loss mse(const LossOptions& options) { return with_options(mse, options); }
Loss l1_loss(const LossOptions& options) { return with_options(l1_loss, options); }
Loss huber(const HuberOptions& options) { return with_options(huber, options); }
Loss kl_div(const KlDivOptions& options) { return with_options(kl_div, options); }

}  // namespace lamina
