// How far a predicted mask covers the true one.

#include <cmath>

#include "framework/core/fail.hpp"
#include "layers/reduced.hpp"

namespace lamina {
namespace {

/// The prediction and the target as shares [batch, classes that count, pixels]. A `hard` prediction is 0
/// or 1.
std::array<Value, 2> masks_of(const char* name, Value logits, Value target, const OverlapOptions& options,
                              bool hard) {
  const Shape shape = logits.shape();
  if (shape.rank() < 2 || (target.shape() != shape && target.shape() != shape.erased(1)))
    detail::fail("{}: the logits are {}, so the target can't be {}", name, shape, target.shape());
  const Value scores = reshape(detail::widened(detail::as_real(logits)), {shape[0], shape[1], -1});
  if (shape[1] == 1 || target.shape() == shape) {
    const Value shares = cast(reshape(target, scores.shape()), scores.dtype());
    detail::Trace::current().refuse(!(shares >= 0 && shares <= 1),
                                    std::string(name) + ": a mask of yes or no must be from 0 to 1");
    return {hard ? cast(scores > 0, scores.dtype()) : sigmoid(scores),
            hard ? cast(shares > 0.5, scores.dtype()) : shares};
  }
  detail::Trace::current().check_indices(target, shape[1], "label");
  const auto marked = [&](Value labels) {
    return cast(labels == unsqueeze(arange(shape[1]), 1), scores.dtype());
  };
  std::array masks{hard ? marked(argmax(scores, 1, true)) : softmax(scores, 1),
                   marked(reshape(target, {shape[0], 1, -1}))};
  for (Value& mask : masks) mask = slice(mask, 1, options.background ? 0 : 1, shape[1]);
  return masks;
}

}  // namespace

Value dice_loss(Value logits, Value target, const OverlapOptions& options) {
  if (!std::isfinite(options.smooth) || options.smooth <= 0)
    detail::fail("dice_loss: smooth must be positive, not {}", options.smooth);
  const auto [predicted, wanted] = masks_of("dice_loss", logits, target, options, false);
  return detail::reduced(
      1 - (2 * sum(predicted * wanted, 2) + options.smooth) / (sum(predicted + wanted, 2) + options.smooth),
      Reduction::mean);
}

Value intersection_over_union(Value logits, Value target, const OverlapOptions& options) {
  const auto [predicted, wanted] = masks_of("intersection_over_union", logits, target, options, true);
  const Value either = sum(maximum(predicted, wanted), 2);
  const Value present = sum(either > 0, 1);
  return mean(
      where(present > 0, sum(sum(predicted * wanted, 2) / maximum(either, 1), 1) / maximum(present, 1), 1));
}

Loss dice_loss(const OverlapOptions& options) {
  return [=](Value logits, Value target) { return dice_loss(logits, target, options); };
}
Loss intersection_over_union(const OverlapOptions& options) {
  return [=](Value logits, Value target) { return intersection_over_union(logits, target, options); };
}

}  // namespace lamina
