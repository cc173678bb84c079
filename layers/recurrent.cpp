#include <lamina/layers/recurrent.hpp>

#include <optional>
#include <vector>

#include <lamina/graph/scan.hpp>
#include <lamina/layers/basic.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/affine.hpp"

namespace lamina {
namespace {

/// The hidden state and, in an LSTM, the cell state: each [batch, hidden].
using State = std::vector<Value>;

struct Cell {
  const char* name;
  int gates;
  /// The next state, from what the input and the hidden state give to each gate.
  State (*next)(const std::vector<Value>& input, const std::vector<Value>& hidden, const State& state);
};

State next_lstm(const std::vector<Value>& input, const std::vector<Value>& hidden, const State& state) {
  const auto gate = [&](int which) { return input[which] + hidden[which]; };
  const Value cell = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
  return {sigmoid(gate(3)) * tanh(cell), cell};
}

State next_gru(const std::vector<Value>& input, const std::vector<Value>& hidden, const State& state) {
  const Value candidate = tanh(input[2] + sigmoid(input[0] + hidden[0]) * hidden[2]);
  return {candidate + sigmoid(input[1] + hidden[1]) * (state[0] - candidate)};
}

template <Value (*activation)(Value)>
State next_rnn(const std::vector<Value>& input, const std::vector<Value>& hidden, const State& /*state*/) {
  return {activation(input[0] + hidden[0])};
}

/// Runs one direction of one layer over `x` [steps, batch, width], and leaves its final `state`. `counted`
/// marks the steps that each sample has.
Value run_direction(Scope& self, const Cell& cell, bool biased, int layer, bool reverse, Value x,
                    const std::optional<Value>& counted, State& state) {
  const std::int64_t hidden = state[0].shape()[1];
  const std::int64_t rows = cell.gates * hidden;
  const auto parameter = [&](const char* name, const Shape& shape) {
    return self.parameter(fmt::format("{}_l{}{}", name, layer, reverse ? "_reverse" : ""), shape,
                          detail::fan_in_uniform(hidden));
  };
  const Value input_weight = parameter("weight_ih", {rows, x.shape()[2]});
  const Value hidden_weight = parameter("weight_hh", {rows, hidden});
  const auto bias = [&](const char* name) {
    return biased ? parameter(name, {rows}) : std::optional<Value>();
  };
  const Value projected = detail::plus_bias(linear(x, input_weight), bias("bias_ih"));
  const std::optional<Value> hidden_bias = bias("bias_hh");
  const auto gates = [&](Value all) {
    std::vector<Value> each = split(all, hidden, 1);
    for (Value& gate : each) gate = detail::widened(gate);
    return each;
  };
  const auto turn = [&](const State& before, const std::vector<Value>& inputs) {
    State next = cell.next(gates(inputs[0]),
                           gates(detail::plus_bias(linear(before[0], hidden_weight), hidden_bias)), before);
    const Value output = cast(counted ? where(inputs[1], next[0], 0) : next[0], projected.dtype());
    for (std::size_t i = 0; i < next.size() && counted; ++i) next[i] = where(inputs[1], next[i], before[i]);
    return Turn{next, {output}};
  };
  const Scanned all = scan(turn, state, counted ? std::vector{projected, *counted} : std::vector{projected},
                           {.reverse = reverse});
  state = all.carry;
  return all.outputs[0];
}

/// The output, and then each final state.
template <std::size_t Count, class Layer>
std::array<Value, Count + 1> recur(Scope& self, const Cell& cell, const Layer& settings, Value x,
                                   std::array<Value, Count> initial, const std::optional<Value>& lengths) {
  settings.output(x.shape().erased(0));
  if (detail::Trace::current().step.cache != nullptr)
    detail::fail("{}: a key-value cache doesn't hold its state", cell.name);
  const RecurrentOptions& options = settings.options;
  const auto drop = dropout(options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  const Shape shape{x.shape()[0], std::int64_t{options.layers} * directions, settings.hidden};
  for (Value& state : initial) {
    if (state.shape() != shape && state.shape().rank() > 0)
      detail::fail("{}: input {} needs a state {}, but got {}", cell.name, x.shape(), shape, state.shape());
    state = broadcast_to(cast(state, detail::widened(detail::as_real(x)).dtype()), shape);
  }
  std::optional<Value> counted;
  if (lengths) {
    const Value within = detail::within_lengths(cell.name, *lengths, x.shape()[0], x.shape()[1]);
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
      State state;
      for (const Value all : initial) state.push_back(select(all, 1, at));
      outputs.push_back(
          run_direction(self, cell, options.bias, layer, direction == 1, steps, counted, state));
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
  return recur(self, {"lstm", 4, next_lstm}, *this, x, std::array{state, cell}, lengths);
}

std::array<Value, 2> detail::Gru::operator()(Scope& self, Value x, Value state,
                                             std::optional<Value> lengths) const {
  return recur(self, {"gru", 3, next_gru}, *this, x, std::array{state}, lengths);
}

std::array<Value, 2> detail::Rnn::operator()(Scope& self, Value x, Value state,
                                             std::optional<Value> lengths) const {
  return recur(self, {"rnn", 1, options.relu ? next_rnn<relu> : next_rnn<tanh>}, *this, x, std::array{state},
               lengths);
}

}  // namespace lamina
