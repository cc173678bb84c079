// Connectionist temporal classification. A path runs through the labels with a blank before, between and
// after them. At each step it stays, moves on, or skips a blank between two different labels.

#include <cmath>

#include <lamina/graph/scan.hpp>

#include "framework/core/fail.hpp"
#include "layers/reduced.hpp"

namespace lamina {
namespace {

/// The logarithm of a sum of probabilities. Where all are 0, so is its gradient.
Value log_of_sum(const std::vector<Value>& logarithms) {
  Value largest = logarithms[0];
  for (const Value x : logarithms) largest = maximum(largest, x);
  const Value impossible = largest == -HUGE_VAL;
  const Value shift = detach(where(impossible, 0, largest));
  Value total = where(impossible, 1, 0);
  for (const Value x : logarithms) total = total + exp(x - shift);
  return where(impossible, -HUGE_VAL, shift + log(total));
}

}  // namespace

Value ctc_loss(Value log_probabilities, Value labels, Value steps, Value counts, const CtcOptions& options) {
  const Shape shape = log_probabilities.shape();
  if (shape.rank() != 3 || labels.shape().rank() != 2 || labels.shape()[0] != shape[0])
    detail::fail(
        "ctc_loss: log-probabilities {} and labels {} don't fit as [batch, steps, classes] and [batch, most]",
        shape, labels.shape());
  if (options.blank < 0 || options.blank >= shape[2])
    detail::fail("ctc_loss: the blank must be one of the {} classes, not {}", shape[2], options.blank);
  const std::int64_t batch = shape[0], places = 2 * labels.shape()[1] + 1;
  const Value has_step = unsqueeze(detail::within_lengths("ctc_loss", steps, batch, shape[1]), 2);
  const Value has_label = detail::within_lengths("ctc_loss", counts, batch, labels.shape()[1]);
  detail::Trace& trace = detail::Trace::current();
  trace.refuse(has_label && labels == options.blank, "ctc_loss: a label is the blank");
  labels = where(has_label, labels, options.blank);
  trace.check_indices(labels, shape[2], "label");

  const Value blanks = full(labels.shape(), static_cast<double>(options.blank), labels.dtype());
  const Value path =
      pad(reshape(stack({blanks, labels}, 2), {batch, -1}), 1, 0, 1, static_cast<double>(options.blank));
  const Value may_skip = path != pad(path, 1, 2, -2, -1);
  const Value classes = broadcast_to(unsqueeze(clamp(path, 0, shape[2] - 1), 1), {batch, shape[1], places});
  const Value emitted =
      where(has_step, detail::take(detail::widened(detail::as_real(log_probabilities)), 2, classes), 0);

  const auto turn = [&](const std::vector<Value>& carry, const std::vector<Value>& step) {
    const auto behind = [&](int count) { return pad(carry[0], 1, count, -count, -HUGE_VAL); };
    const Value arriving = log_of_sum({carry[0], behind(1), where(may_skip, behind(2), -HUGE_VAL)});
    return Turn{{where(step[1], arriving + step[0], carry[0])}};
  };
  const Value start = pad(full({batch, 1}, 0, emitted.dtype()), 1, 0, places - 1, -HUGE_VAL);
  const Value last = scan(turn, {start}, {emitted, has_step}, {.axis = 1}).carry[0];
  const auto ending_at = [&](Value place) {
    return amax(where(arange(places) == unsqueeze(place, 1), last, -HUGE_VAL), 1);
  };
  Value losses =
      -log_of_sum({ending_at(2 * cast(counts, DType::i64)), ending_at(2 * cast(counts, DType::i64) - 1)});
  if (options.zero_infinity) losses = where(losses == HUGE_VAL, 0, losses);
  return detail::reduced(options.reduction == Reduction::mean ? losses / maximum(counts, 1) : losses,
                         options.reduction);
}

}  // namespace lamina
