#include <lamina/layers/losses.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

using detail::fail;

Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options) {
  const Shape shape = logits.shape();
  if (shape.rank() < 2)
    fail("cross_entropy: the logits need a batch axis and a class axis, but are {}", shape);
  const int axis = shape.erased(0).position(options.axis) + 1;
  if (labels.shape() != shape.erased(axis)) {
    fail("cross_entropy: logits {} need labels {}, but got {}", shape, shape.erased(axis), labels.shape());
  }
  const double smoothing = options.label_smoothing;
  const bool valid = smoothing >= 0 && smoothing <= 1;
  if (!valid) fail("cross_entropy: label smoothing must be from 0 to 1, not {}", smoothing);
  detail::check_indices(labels, shape[axis], "label");
  detail::Trace::current().loss.class_axis = options.axis;

  const Value wide = detail::widened(detail::as_real(logits));
  const Value shifted = wide - detach(amax(wide, axis, true));
  const Value label = reshape(labels, labels.shape().inserted(axis, 1));
  Value expected = sum(where(detail::positions(shape, axis, DType::i32) == label, shifted, 0), axis);
  if (smoothing > 0) expected = (1 - smoothing) * expected + smoothing * mean(shifted, axis);
  return mean(log(sum(exp(shifted), axis)) - expected);
}

Value mse(Value output, Value target) {
  if (output.shape() != target.shape()) {
    fail("mse: the output is {}, but the target is {}", output.shape(), target.shape());
  }
  const Value wide = detail::widened(detail::as_real(output));
  return mean(square(wide - cast(target, wide.dtype())));
}

}  // namespace lamina
