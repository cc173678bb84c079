// What runtimes know by name: composites, recurrent layers and scans. A composite that ONNX's op can't
// express keeps its decomposition.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "onnx/export/emitter.hpp"
#include "onnx/gates.hpp"

namespace lamina::detail::onnx {

std::optional<std::string> Emitter::composite(const Node& node) {
  const Composite::Name& kind = node.as<Composite>().name;
  if (const auto* pool = std::get_if<Pooling>(&kind)) return pooling(node, *pool);
  if (const auto* norm = std::get_if<Normalization>(&kind)) return normalization(node, *norm);
  if (const auto* pass = std::get_if<Attention>(&kind); pass && !pass->backward)
    return attention(node, *pass);
  const auto* softmax = std::get_if<SoftmaxOverAxis>(&kind);
  if (softmax == nullptr) return std::nullopt;
  return add(softmax->logarithm ? "LogSoftmax" : "Softmax", {name(node.inputs[0])},
             {{"axis", std::int64_t{softmax->axis}}});
}

std::optional<std::string> Emitter::pooling(const Node& node, const Pooling& pool) {
  const int count = node.shape.rank() - 2;
  const auto each = [&](const std::array<int, 3>& numbers) {
    return Ints(numbers.begin(), numbers.begin() + count);
  };
  // Opset 17 never drops a last window that starts in the padding, and runtimes count an overhang
  // differently.
  bool floors = true, ceils = !pool.averages || !pool.count_include_pad;
  for (int axis = 0; axis < count; ++axis) {
    const std::int64_t room = graph_[node.inputs[0]].shape[axis + 2] + 2 * pool.padding.at(axis) -
                              (pool.kernel.at(axis) - 1) * pool.dilation.at(axis) - 1;
    floors &= room >= 0 && room / pool.stride.at(axis) + 1 == node.shape[axis + 2];
    ceils &= room >= 0 && divide_up(room, pool.stride.at(axis)) + 1 == node.shape[axis + 2];
  }
  if ((!floors && !ceils) || (pool.averages && each(pool.dilation) != Ints(count, 1))) return std::nullopt;
  Attributes attributes{{"kernel_shape", each(pool.kernel)},
                        {"strides", each(pool.stride)},
                        {"pads", at_both_ends(each(pool.padding))},
                        {"ceil_mode", std::int64_t{!floors}}};
  if (pool.averages) attributes["count_include_pad"] = std::int64_t{pool.count_include_pad};
  if (!pool.averages) attributes["dilations"] = each(pool.dilation);
  return add(pool.averages ? "AveragePool" : "MaxPool", {as(node.inputs[0], node.dtype)}, attributes);
}

std::optional<std::string> Emitter::normalization(const Node& node, const Normalization& norm) {
  if (norm.kind != Normalization::Kind::batch && norm.kind != Normalization::Kind::layer) return std::nullopt;
  if (node.dtype == DType::f64) return std::nullopt;  // the attribute would round its epsilon
  Names in;
  for (int i = 0; i < node.as<Composite>().operands; ++i) in.push_back(as(node.inputs[i], node.dtype));
  Attributes attributes{{"epsilon", static_cast<float>(norm.epsilon)}};
  const auto filled = [&](const Shape& shape, double value) {
    return constant(Tensor::full(shape, value, written_type(node.dtype)));
  };
  if (norm.kind == Normalization::Kind::batch) {
    if (in.size() == 3) in.insert(in.begin() + 1, {filled({node.shape[1]}, 1), filled({node.shape[1]}, 0)});
    return add("BatchNormalization", in, attributes);
  }
  Shape covered = node.shape;
  while (covered.rank() > norm.extent) covered = covered.erased(0);
  if (in.size() == 1) in.push_back(filled(covered, 1));
  attributes["axis"] = -norm.extent;
  return add("LayerNormalization", in, attributes);
}

// Its decomposition ends in transpose(matmul(exp(scores - largest) / total, value)).
std::string Emitter::attention(const Node& node, const Attention& pass) {
  const auto first_input = [&](NodeId id) { return unconverted(graph_[id].inputs[0]); };
  const NodeId mixed = first_input(node.inputs[node.as<Composite>().operands]);
  const NodeId scores = first_input(first_input(first_input(first_input(mixed))));
  std::string weights = add("Softmax", {name(scores)}, {{"axis", std::int64_t{3}}});
  if (pass.masked || pass.has_lengths || pass.from_end)
    weights = add("Where", {add("IsNaN", {weights}), number(0, node.dtype), weights});
  return add("Transpose", {add("MatMul", {weights, name(graph_[mixed].inputs[1])})},
             {{"perm", Ints{0, 2, 1, 3}}});
}

void Emitter::recurrence(const Recurrence& layer) {
  using Cell = Recurrence::Cell;
  const auto id = [&](Value x) { return trace_.id(x); };
  // Runtimes have these nodes for floats only.
  if (graph_[id(layer.results[0])].dtype == DType::f64) return;
  const std::int64_t hidden = graph_[id(layer.state[0])].shape[1];
  const std::string first_axis = sizes(Ints{0});
  const auto leading = [&](const std::string& x) { return add("Unsqueeze", {x, first_axis}); };
  const auto reordered = [&](Value weight) {
    const std::vector<int> order = gate_order(layer.cell);
    const Names gates = add_node("Split", {name(id(weight))}, {}, order.size());
    Names sorted;
    for (const int gate : order) sorted.push_back(gates[gate]);
    return leading(add("Concat", sorted, {{"axis", std::int64_t{0}}}));
  };
  Names in{as(id(layer.x), DType::f32), reordered(layer.input_weight), reordered(layer.hidden_weight), "",
           ""};
  if (layer.input_bias)
    in[3] = add("Concat", {reordered(*layer.input_bias), reordered(*layer.hidden_bias)},
                {{"axis", std::int64_t{1}}});
  if (layer.counted)
    in[4] = add("ReduceSum", {as(id(*layer.counted), DType::i32), sizes(Ints{0, 2})},
                {{"keepdims", std::int64_t{0}}});
  for (const Value state : layer.state) in.push_back(leading(name(id(state))));
  Attributes attributes{{"hidden_size", hidden},
                        {"direction", std::string(layer.reverse ? "reverse" : "forward")}};
  if (layer.cell == Cell::gru) attributes["linear_before_reset"] = std::int64_t{1};
  if (layer.cell == Cell::relu) attributes["activations"] = Names{"Relu"};
  const std::string_view op = layer.cell == Cell::lstm ? "LSTM" : layer.cell >= Cell::tanh ? "RNN" : "GRU";
  const Names results = add_node(op, in, attributes, layer.results.size());
  bind(id(layer.results[0]), add("Squeeze", {results[0], sizes(Ints{1})}));
  for (std::size_t i = 1; i < results.size(); ++i) {
    std::string last = add("Squeeze", {results[i], first_axis});
    if (layer.counted) {
      // A runtime may give zeros for a sample without steps.
      const std::string has_steps =
          add("Cast", {add("Unsqueeze", {in[4], sizes(Ints{1})})}, {{"to", type_code(DType::boolean)}});
      last = add("Where", {has_steps, last, name(id(layer.state[i - 1]))});
    }
    bind(id(layer.results[i]), last);
  }
}

// A loop that ends early still takes every turn, but the later ones change nothing.
void Emitter::scan(NodeId id) {
  const TracedScan& loop = scan_of(graph_[id]);
  const std::string layer = layer_;
  const auto body = std::make_shared<GraphProto>();
  Names in;
  const auto input = [&](const std::string& outer, DType dtype) {
    in.push_back(outer);
    return body->inputs.emplace_back(ValueInfo{fresh("turn"), type_code(written_type(dtype))}).name;
  };
  const std::map<NodeId, Written> outside = written_;
  std::map<NodeId, std::string> entering;
  for (const auto& [state, carry] : loop.carries)
    entering[state] = input(name(carry.initial), graph_[state].dtype);
  const std::string goes_on = loop.stop ? input(number(1, DType::boolean), DType::boolean) : "";
  const std::size_t carried = in.size();
  for (const auto& [entry, all] : loop.slices) entering[entry] = input(name(all), graph_[entry].dtype);
  const std::string index =
      loop.count || loop.slices.empty() ? input(counting(loop.turns, DType::i32), DType::i32) : "";
  for (const auto& [node, own] : entering) bind(node, own, true);

  GraphProto* const outer = std::exchange(out_, body.get());
  for (const NodeId node : loop.body) write(node);
  layer_ = layer;
  std::string active = goes_on;
  if (loop.count) active = add("Less", {index, name(*loop.count)});
  if (loop.count && loop.stop) active = add("And", {active, goes_on});
  const auto output = [&](NodeId x, const std::string& otherwise) {
    const DType dtype = graph_[x].dtype, wide = computed_type(dtype);
    const std::string chosen =
        active.empty()
            ? name(x)
            : converted(add("Where", {active, as(x, wide), converted(otherwise, dtype, wide)}), wide, dtype);
    body->outputs.push_back({add("Identity", {chosen}), type_code(written_type(dtype))});
  };
  std::vector<ScanResult> results;
  for (const auto& [state, carry] : loop.carries)
    output(carry.next, name(state)), results.push_back({state, false});
  if (loop.stop) {
    const std::string stops = add("And", {active, reshaped(written_.at(*loop.stop).source, {})});
    body->outputs.push_back({add("And", {goes_on, add("Not", {stops})}), type_code(DType::boolean)});
    results.push_back({*loop.stop, false});
  }
  for (const ScanResult& result : wanted_[id]) {
    if (result.stacked && written_.contains(result.node))
      output(result.node, number(0, graph_[result.node].dtype)), results.push_back(result);
  }
  out_ = outer;
  written_ = outside;

  Attributes attributes{{"body", body}, {"num_scan_inputs", static_cast<std::int64_t>(in.size() - carried)}};
  if (loop.reverse) attributes["scan_input_directions"] = Ints(in.size() - carried, 1);
  if (loop.reverse && results.size() > carried)
    attributes["scan_output_directions"] = Ints(results.size() - carried, 1);
  const Names names = add_node("Scan", in, attributes, results.size());
  for (std::size_t i = 0; i < results.size(); ++i) scan_results_[{id, results[i]}] = names[i];
}

}  // namespace lamina::detail::onnx
