// Products, normalisations, dropout, recurrent layers and subgraphs.

#include <algorithm>

#include <lamina/graph/scan.hpp>
#include <lamina/layers/basic.hpp>
#include <lamina/layers/normalization.hpp>

#include "framework/core/bytes.hpp"
#include "layers/affine.hpp"
#include "layers/channels.hpp"
#include "layers/moments.hpp"
#include "layers/recurrence.hpp"
#include "onnx/gates.hpp"
#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

Value real_input(Call& call, std::size_t input) {
  const Value x = call[input];
  if (!is_real(x.dtype())) fail("input {} must hold reals", input);
  return x;
}

Outputs matrix_product(Call& call) {
  const Value a = real_input(call, 0), b = real_input(call, 1);
  const std::optional<Value> fused = as_attention(a, b);
  return fused ? *fused : matmul(a, b);
}

Outputs gemm(Call& call) {
  const Value given = real_input(call, 0), b = real_input(call, 1);
  if (given.shape().rank() != 2 || b.shape().rank() != 2)
    fail("{} and {} must be matrices", given.shape(), b.shape());
  const auto scaled = [](Value x, double factor) { return factor == 1 ? x : x * factor; };
  const Value a = call.flag("transA") ? transpose(given, 0, 1) : given;
  const Value y = scaled(call.flag("transB") ? linear(a, b) : matmul(a, b), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  return call.has(2) ? plus_bias(y, broadcast_to(scaled(call[2], beta), y.shape())) : y;
}

/// Our own layer, over tensors that start from the file's. It has their layer's path if they are named as
/// PyTorch names them.
Outputs batch_normalization(Call& call) {
  call.flag("training_mode");  // the model's mode decides
  const auto layer = batch_norm({call.real("epsilon", 1e-5F), 1 - call.real("momentum", 0.9F)});
  const std::array names{"weight", "bias", "running_mean", "running_var"};
  std::vector<Tensor> tensors;
  std::set<std::string> paths;
  const std::string own = call.frame.prefix + call.node.outputs[0] + "/norm";
  for (const std::string_view name : names) {
    const auto* stored = std::get_if<Stored>(&call.operand(tensors.size() + 1));
    if (stored == nullptr) fail("its {} must be an initialiser or a constant", name);
    tensors.push_back(stored->tensor.to(call.frame.computed(DType::f32)));
    const std::string& path = stored->path;
    paths.insert(path.ends_with(fmt::format(".{}", name)) ? path.substr(0, path.size() - name.size() - 1)
                                                          : own);
  }
  const Value x = call[0];
  return call.frame.self.apply(paths.size() == 1 ? *paths.begin() : own, [&](Scope& self) {
    for (const int i : {0, 1}) parameter_from(self, names.at(i), tensors[i]);
    for (const int i : {2, 3}) self.state(names.at(i), tensors[i]);
    return layer(self, x);
  });
}

Outputs layer_normalization(Call& call) {
  call.integer("stash_type", 1);  // the statistics are never narrower than float
  const Value x = real_input(call, 0), wide = widened(x);
  std::vector<int> axes = first_numbers(x.shape().rank());
  axes.erase(axes.begin(), axes.begin() + x.shape().position(call.integer("axis", -1)));
  const double epsilon = call.real("epsilon", 1e-5F);
  const Value average = mean(wide, axes, true),
              scale = rsqrt(variance_of(x, average, {axes, x.shape()}) + epsilon);
  std::vector operands{x, call[1]};
  Value y = (wide - average) * scale * operands[1];
  if (call.has(2)) y += operands.emplace_back(call[2]);
  const Normalization name{Normalization::Kind::layer, epsilon, std::ssize(axes)};
  return std::vector{composite(name, operands, {cast(broadcast_to(y, x.shape()), x.dtype())}), average,
                     scale};
}

/// Before opset 21, GroupNormalization has one scale and one bias for each group.
Value group_normalized(Call& call, int groups) {
  call.integer("stash_type", 1);
  const Value x = real_input(call, 0);
  const Value y = group_norm(groups, {call.real("epsilon", 1e-5F), false})(call.frame.self, widened(x));
  const std::int64_t channels = x.shape()[1], count = call.frame.opset < 21 ? groups : channels;
  const auto spread_out = [&](Value each) {
    return per_channel(broadcast_to(reshape(each, {count, 1}), {count, channels / count}), x);
  };
  return cast(y * spread_out(call[1]) + spread_out(call[2]), x.dtype());
}

Outputs dropped(Call& call) {
  call.attribute<std::int64_t>("seed", 0), call.optional(2);  // the model's seed and mode decide
  return dropout(call.has(1) ? call.known(1).item() : 0.5)(call.frame.self, call[0]);
}

Recurrence::Cell cell_of(Call& call, std::size_t directions) {
  using Cell = Recurrence::Cell;
  const Names given = call.attribute<Names>("activations", Names{});
  const auto has = [&](const Names& each) {
    Names all;
    for (std::size_t i = 0; i < directions; ++i) all.insert(all.end(), each.begin(), each.end());
    return given.empty() || given == all;
  };
  if (call.node.op == "LSTM" && has({"Sigmoid", "Tanh", "Tanh"}) && !call.flag("input_forget"))
    return Cell::lstm;
  if (call.node.op == "GRU" && has({"Sigmoid", "Tanh"}))
    return call.flag("linear_before_reset") ? Cell::gru : Cell::gru_reset_first;
  if (call.node.op == "RNN" && (has({"Tanh"}) || has({"Relu"})))
    return has({"Tanh"}) ? Cell::tanh : Cell::relu;
  fail("only the usual activations and gates are supported");
}

Outputs recurrent(Call& call) {
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const std::int64_t directions = way == "bidirectional" ? 2 : 1;
  const Recurrence::Cell cell = cell_of(call, directions);
  const std::vector<int> order = gate_order(cell);
  const bool batch_first = call.flag("layout");
  const auto laid_out = [&](Value x) { return batch_first ? transpose(x, 0, 1) : x; };
  Value x = laid_out(real_input(call, 0));
  const std::int64_t hidden = call.integer("hidden_size", call[2].shape()[-1]),
                     rows = std::ssize(order) * hidden;
  const auto shaped = [&](std::size_t input, Value given, const Shape& shape) {
    if (given.shape() != shape) fail("input {} must be {}, but is {}", input, shape, given.shape());
    return given;
  };
  shaped(0, x, {x.shape()[0], x.shape()[1], x.shape()[2]});
  std::optional<Value> counted;
  if (call.has(4)) {
    counted =
        unsqueeze(transpose(within_lengths("sequence_lens", call[4], x.shape()[1], x.shape()[0]), 0, 1), 2);
    x = where(*counted, x, 0);
  }
  std::vector<std::vector<Value>> results(cell == Recurrence::Cell::lstm ? 3 : 2);
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    const auto own = [&](std::size_t input, Value all, const Shape& shape) {
      return select(shaped(input, all, shape.inserted(0, directions)), 0, direction);
    };
    const auto reordered = [&](Value weight) {
      std::vector<Value> gates(order.size());
      for (std::size_t at = 0; const Value gate : split(weight, hidden, 0)) gates[order[at++]] = gate;
      return cat(gates, 0);
    };
    Recurrence layer{cell,
                     way == "reverse" || direction == 1,
                     x,
                     counted,
                     {},
                     reordered(own(1, call[1], {rows, x.shape()[2]})),
                     reordered(own(2, call[2], {rows, hidden}))};
    if (call.has(3)) {
      const std::vector<Value> biases = split(own(3, call[3], {2 * rows}), rows, 0);
      layer.input_bias = reordered(biases[0]), layer.hidden_bias = reordered(biases[1]);
    }
    for (std::size_t input = 5; input < 4 + results.size(); ++input) {
      const Shape shape{x.shape()[1], hidden};
      const Value state = call.has(input) ? own(input, laid_out(call[input]), shape) : full(shape, 0);
      layer.state.push_back(cast(state, widened(x).dtype()));
    }
    for (std::size_t at = 0; const Value result : run_recurrence(layer)) results[at++].push_back(result);
  }
  std::vector outputs{batch_first ? permute(stack(results[0], 1), {2, 0, 1, 3}) : stack(results[0], 1)};
  for (std::size_t at = 1; at < results.size(); ++at) outputs.push_back(laid_out(stack(results[at], 0)));
  return outputs;
}

Outputs branch(Call& call) {
  const bool holds = call.known(0).item() != 0;
  call.attribute<Subgraph>(holds ? "else_branch" : "then_branch");
  return call.subgraph(holds ? "then_branch" : "else_branch", {});
}

Outputs scanned(Call& call) {
  const std::int64_t sliced = call.integer("num_scan_inputs"),
                     carried = std::ssize(call.node.inputs) - sliced;
  const std::int64_t stacked = std::ssize(call.node.outputs) - carried;
  if (sliced < 1 || carried < 0 || stacked < 0) fail("num_scan_inputs doesn't fit the inputs and outputs");
  for (const auto& [name, count] :
       {std::pair("scan_input_axes", sliced), std::pair("scan_output_axes", stacked)}) {
    if (std::ranges::count(call.list(name, count), 0) != count) fail("only scans along axis 0 are supported");
  }
  const std::vector<int> reads = call.list("scan_input_directions", sliced);
  const std::vector<int> writes = call.list("scan_output_directions", stacked);
  const auto turned = [&](Value x, int way) { return way == reads[0] ? x : flip(x, 0); };
  std::vector<Value> carry(carried), inputs(sliced);
  for (std::int64_t i = 0; i < carried; ++i) carry[i] = call[i];
  for (std::int64_t i = 0; i < sliced; ++i) inputs[i] = turned(call[carried + i], reads[i]);
  const auto turn = [&](std::vector<Value> values, const std::vector<Value>& entries) {
    values.insert(values.end(), entries.begin(), entries.end());
    values = call.subgraph("body", values);
    if (values.size() != call.node.outputs.size()) fail("its body gives another number of outputs");
    return Turn{{values.begin(), values.begin() + carried}, {values.begin() + carried, values.end()}};
  };
  Scanned all = scan(turn, carry, inputs, {.reverse = reads[0] != 0});
  for (std::int64_t i = 0; i < stacked; ++i) all.carry.push_back(turned(all.outputs[i], writes[i]));
  return all.carry;
}

}  // namespace

Importers layer_importers() {
  return {
      {"MatMul", matrix_product},
      {"Gemm", gemm},
      {"BatchNormalization", batch_normalization},
      {"LayerNormalization", layer_normalization},
      {"InstanceNormalization",
       [](Call& c) -> Outputs { return group_normalized(c, small(c[0].shape()[1])); }},
      {"GroupNormalization", [](Call& c) -> Outputs { return group_normalized(c, c.integer("num_groups")); }},
      {"Dropout", dropped},
      {"LSTM", recurrent},
      {"GRU", recurrent},
      {"RNN", recurrent},
      {"If", branch},
      {"Scan", scanned}};
}

}  // namespace lamina::detail::onnx
