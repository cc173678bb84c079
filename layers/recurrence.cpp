// The cells of the recurrent layers, and the scan that runs them.

#include "layers/recurrence.hpp"

#include <lamina/graph/scan.hpp>

#include "framework/graph/primitives.hpp"
#include "layers/affine.hpp"

namespace lamina::detail {
namespace {

std::vector<Value> gates_of(const Recurrence& layer, Value all) {
  std::vector<Value> each = split(all, layer.state[0].shape()[1], 1);
  for (Value& gate : each) gate = widened(gate);
  return each;
}

/// From what the input gives to each gate.
std::vector<Value> next_state(const Recurrence& layer, Value projected, const std::vector<Value>& state) {
  using Cell = Recurrence::Cell;
  const auto gates_from = [&](Value h) {
    return gates_of(layer, plus_bias(linear(h, layer.hidden_weight), layer.hidden_bias));
  };
  const std::vector<Value> hidden = gates_from(state[0]);
  const std::vector<Value> input = gates_of(layer, projected);
  const auto gate = [&](int which) { return input[which] + hidden[which]; };
  if (layer.cell == Cell::tanh) return {tanh(gate(0))};
  if (layer.cell == Cell::relu) return {relu(gate(0))};
  if (layer.cell == Cell::lstm) {
    const Value cell = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
    return {sigmoid(gate(3)) * tanh(cell), cell};
  }
  const Value reset = sigmoid(gate(0));
  const Value candidate =
      tanh(input[2] + (layer.cell == Cell::gru ? reset * hidden[2] : gates_from(reset * state[0])[2]));
  return {candidate + sigmoid(gate(1)) * (state[0] - candidate)};
}

}  // namespace

std::vector<Value> run_recurrence(Recurrence layer) {
  const std::optional<Value>& counted = layer.counted;
  const Value projected = plus_bias(linear(layer.x, layer.input_weight), layer.input_bias);
  const auto turn = [&](const std::vector<Value>& before, const std::vector<Value>& inputs) {
    std::vector<Value> next = next_state(layer, inputs[0], before);
    const Value output = cast(counted ? where(inputs[1], next[0], 0) : next[0], projected.dtype());
    for (std::size_t i = 0; i < next.size() && counted; ++i) next[i] = where(inputs[1], next[i], before[i]);
    return Turn{next, {output}};
  };
  const Scanned all =
      scan(turn, layer.state, counted ? std::vector{projected, *counted} : std::vector{projected},
           {.reverse = layer.reverse});
  layer.results = all.outputs;
  layer.results.insert(layer.results.end(), all.carry.begin(), all.carry.end());
  return Trace::current().step.recurrences.emplace_back(std::move(layer)).results;
}

}  // namespace lamina::detail
