#include <lamina/layers/recurrent.hpp>

#include <optional>
#include <vector>

#include <lamina/layers/basic.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/affine.hpp"
#include "layers/recurrence.hpp"

namespace lamina {
namespace {

struct Kind {
  const char* name;
  int gates;
  detail::Recurrence::Cell cell;
};

/// Runs one direction of one layer over `x` [steps, batch, width], and leaves its final `state`. `counted`
/// marks the steps that each sample has.
Value run_direction(Scope& self, const Kind& kind, bool biased, int layer, bool reverse, Value x,
                    const std::optional<Value>& counted, std::vector<Value>& state) {
  const std::int64_t hidden = state[0].shape()[1];
  const std::int64_t rows = kind.gates * hidden;
  const auto parameter = [&](const char* name, const Shape& shape) {
    return self.parameter(fmt::format("{}_l{}{}", name, layer, reverse ? "_reverse" : ""), shape,
                          detail::fan_in_uniform(hidden));
  };
  const auto bias = [&](const char* name) {
    return biased ? parameter(name, {rows}) : std::optional<Value>();
  };
  const std::vector<Value> results = detail::run_recurrence(
      {kind.cell, reverse, x, counted, state, parameter("weight_ih", {rows, x.shape()[2]}),
       parameter("weight_hh", {rows, hidden}), bias("bias_ih"), bias("bias_hh")});
  state.assign(results.begin() + 1, results.end());
  return results[0];
}

/// The output, and then each final state.
template <std::size_t Count, class Layer>
std::array<Value, Count + 1> recur(Scope& self, const Kind& kind, const Layer& settings, Value x,
                                   std::array<Value, Count> initial, const std::optional<Value>& lengths) {
  settings.output(x.shape().erased(0));
  if (detail::Trace::current().step.cache != nullptr)
    detail::fail("{}: a key-value cache doesn't hold its state", kind.name);
  const RecurrentOptions& options = settings.options;
  const auto drop = dropout(options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  const Shape shape{x.shape()[0], std::int64_t{options.layers} * directions, settings.hidden};
  for (Value& state : initial) {
    if (state.shape() != shape && state.shape().rank() > 0)
      detail::fail("{}: input {} needs a state {}, but got {}", kind.name, x.shape(), shape, state.shape());
    state = broadcast_to(cast(state, detail::widened(detail::as_real(x)).dtype()), shape);
  }
  std::optional<Value> counted;
  if (lengths) {
    const Value within = detail::within_lengths(kind.name, *lengths, x.shape()[0], x.shape()[1]);
    x = where(unsqueeze(within, 2), x, 0);  // padding may hold NaN
    counted = unsqueeze(transpose(within, 0, 1), 2);
  }
  std::array<std::vector<Value>, Count> finals;
  for (int layer = 0; layer < options.layers; ++layer) {
    if (layer > 0) x = drop(self, x);
    const Value steps = transpose(x, 0, 1);
    std::vector<Value> outputs;
    for (int direction = 0; direction < directions; ++direction) {
      const int at = layer * directions + direction;
      std::vector<Value> state(Count);
      for (std::size_t i = 0; i < Count; ++i) state[i] = select(initial[i], 1, at);
      outputs.push_back(
          run_direction(self, kind, options.bias, layer, direction == 1, steps, counted, state));
      for (std::size_t i = 0; i < Count; ++i) finals[i].push_back(state[i]);
    }
    x = transpose(cat(outputs, 2), 0, 1);
  }
  std::array<Value, Count + 1> results{x};
  for (std::size_t i = 0; i < Count; ++i) results[i + 1] = stack(finals[i], 1);
  if (options.last_only) results[0] = reshape(slice(results[1], 1, -directions, shape[1]), {shape[0], -1});
  return results;
}

}  // namespace

std::array<Value, 3> detail::Lstm::operator()(Scope& self, Value x, Value state, Value cell,
                                              std::optional<Value> lengths) const {
  return recur(self, {"lstm", 4, Recurrence::Cell::lstm}, *this, x, std::array{state, cell}, lengths);
}

std::array<Value, 2> detail::Gru::operator()(Scope& self, Value x, Value state,
                                             std::optional<Value> lengths) const {
  return recur(self, {"gru", 3, Recurrence::Cell::gru}, *this, x, std::array{state}, lengths);
}

std::array<Value, 2> detail::Rnn::operator()(Scope& self, Value x, Value state,
                                             std::optional<Value> lengths) const {
  return recur(self, {"rnn", 1, options.relu ? Recurrence::Cell::relu : Recurrence::Cell::tanh}, *this, x,
               std::array{state}, lengths);
}

}  // namespace lamina
