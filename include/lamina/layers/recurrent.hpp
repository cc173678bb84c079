#pragma once

// Recurrent layers over sequences [batch, steps, width]. A state is [batch, layers * directions, hidden], or
// a number that fills that shape. Lengths are integers [batch]: the steps past a sample's length change no
// state, and their outputs are zero.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include <lamina/graph/ops.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
struct Lstm;
struct Gru;
struct Rnn;
}  // namespace detail

/// For `lstm`, `gru` and `rnn`.
struct RecurrentOptions {
  int layers = 1;
  bool bias = true;
  /// Between layers.
  double dropout = 0;
  bool bidirectional = false;
  /// Gives only the last layer's final hidden state, [directions * hidden], in place of every step's.
  bool last_only = false;
  /// Only for `rnn`: in place of tanh.
  bool relu = false;
};

namespace detail {
constexpr Shape recurred(const char* layer, const Shape& in, std::int64_t hidden,
                         const RecurrentOptions& options) {
  require(in.rank() == 2, layer, "the input must be [steps, width]", {"input", in},
          {"hidden size", {hidden}});
  require(hidden > 0 && options.layers > 0, layer, "the layers and the hidden size must be positive",
          {"input", in}, {"layers and hidden size", {options.layers, hidden}});
  require(!options.relu || std::string_view(layer) == "rnn", layer, "only rnn has the option relu",
          {"input", in});
  const std::int64_t width = options.bidirectional ? 2 * hidden : hidden;
  return options.last_only ? Shape{width} : Shape{in[0], width};
}
}  // namespace detail

struct detail::Lstm {
  std::int64_t hidden;
  RecurrentOptions options;

  constexpr Shape output(Shape in) const { return recurred("lstm", in, hidden, options); }
  /// The output, from a state of zeros.
  Value operator()(Scope& self, Value x) const { return (*this)(self, x, 0, 0)[0]; }
  /// The output, the final hidden state and the final cell state.
  std::array<Value, 3> operator()(Scope& self, Value x, Value state, Value cell,
                                  std::optional<Value> lengths = {}) const;
};
/// torch.nn.LSTM, batch first.
constexpr detail::Lstm lstm(std::int64_t hidden, const RecurrentOptions& options = {}) {
  return {hidden, options};
}

struct detail::Gru {
  std::int64_t hidden;
  RecurrentOptions options;

  constexpr Shape output(Shape in) const { return recurred("gru", in, hidden, options); }
  /// The output, from a state of zeros.
  Value operator()(Scope& self, Value x) const { return (*this)(self, x, 0)[0]; }
  /// The output and the final state.
  std::array<Value, 2> operator()(Scope& self, Value x, Value state, std::optional<Value> lengths = {}) const;
};
/// torch.nn.GRU, batch first.
constexpr detail::Gru gru(std::int64_t hidden, const RecurrentOptions& options = {}) {
  return {hidden, options};
}

struct detail::Rnn {
  std::int64_t hidden;
  RecurrentOptions options;

  constexpr Shape output(Shape in) const { return recurred("rnn", in, hidden, options); }
  /// The output, from a state of zeros.
  Value operator()(Scope& self, Value x) const { return (*this)(self, x, 0)[0]; }
  /// The output and the final state.
  std::array<Value, 2> operator()(Scope& self, Value x, Value state, std::optional<Value> lengths = {}) const;
};
/// torch.nn.RNN, batch first.
constexpr detail::Rnn rnn(std::int64_t hidden, const RecurrentOptions& options = {}) {
  return {hidden, options};
}

}  // namespace lamina
