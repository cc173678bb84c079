#include <lamina/layers/recurrent.hpp>

#include <optional>
#include <vector>

#include <lamina/layers/basic.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/affine.hpp"

namespace lamina {
namespace {

/// The hidden state and, in an LSTM, the cell state: each [batch, 1, hidden].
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

/// Runs one direction of one layer over `x`, and leaves its final `state`.
Value run_direction(Scope& self, const Cell& cell, bool biased, int layer, bool reverse, Value x,
                    State& state) {
  const std::int64_t hidden = state[0].shape()[2];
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
    std::vector<Value> each(cell.gates);
    for (int i = 0; i < cell.gates; ++i)
      each[i] = detail::widened(slice(all, 2, i * hidden, (i + 1) * hidden));
    return each;
  };
  std::vector<Value> outputs(x.shape()[1]);
  for (std::int64_t turn = 0; turn < x.shape()[1]; ++turn) {
    const std::int64_t at = reverse ? x.shape()[1] - 1 - turn : turn;
    const std::vector<Value> from_input = gates(slice(projected, 1, at, at + 1));
    state =
        cell.next(from_input, gates(detail::plus_bias(linear(state[0], hidden_weight), hidden_bias)), state);
    outputs[at] = cast(state[0], projected.dtype());
  }
  return cat(outputs, 1);
}

/// The output, and then each final state.
template <std::size_t Count, class Layer>
std::array<Value, Count + 1> recur(Scope& self, const Cell& cell, const Layer& settings, Value x,
                                   std::array<Value, Count> initial) {
  settings.output(x.shape().erased(0));
  const RecurrentOptions& options = settings.options;
  const auto drop = dropout(options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  const Shape shape{x.shape()[0], std::int64_t{options.layers} * directions, settings.hidden};
  for (Value& state : initial) {
    if (state.shape() != shape && state.shape().rank() > 0)
      detail::fail("{}: input {} needs a state {}, but got {}", cell.name, x.shape(), shape, state.shape());
    state = broadcast_to(cast(state, detail::widened(detail::as_real(x)).dtype()), shape);
  }
  std::array<std::vector<Value>, Count> finals;
  for (int layer = 0; layer < options.layers; ++layer) {
    if (layer > 0) x = drop(self, x);
    std::vector<Value> outputs;
    for (int direction = 0; direction < directions; ++direction) {
      const int at = layer * directions + direction;
      State state;
      for (const Value all : initial) state.push_back(slice(all, 1, at, at + 1));
      outputs.push_back(run_direction(self, cell, options.bias, layer, direction == 1, x, state));
      for (std::size_t i = 0; i < Count; ++i) finals[i].push_back(state[i]);
    }
    x = cat(outputs, 2);
  }
  std::array<Value, Count + 1> results{x};
  for (std::size_t i = 0; i < Count; ++i) results[i + 1] = cat(finals[i], 1);
  if (options.last_only) results[0] = reshape(slice(results[1], 1, -directions, shape[1]), {shape[0], -1});
  return results;
}

}  // namespace

std::array<Value, 3> detail::Lstm::operator()(Scope& self, Value x, Value state, Value cell) const {
  return recur(self, {"lstm", 4, next_lstm}, *this, x, std::array{state, cell});
}

std::array<Value, 2> detail::Gru::operator()(Scope& self, Value x, Value state) const {
  return recur(self, {"gru", 3, next_gru}, *this, x, std::array{state});
}

}  // namespace lamina
