// The ONNX nodes for each kind of node of a trace.

#include <algorithm>
#include <numbers>
#include <span>

#include "framework/graph/primitives.hpp"
#include "onnx/export/emitter.hpp"

namespace lamina::detail::onnx {

void Emitter::write(NodeId id) {
  const Node& node = graph_[id];
  layer_ = graph_.origins[node.origin].layer;
  if (node.op == Op::scan) return scan(id);
  if (node.op == Op::reshape || (node.op == Op::unfold && node.as<Window>().kernel == 1)) {
    const Named source = node.op == Op::reshape ? written_.at(node.inputs[0]).source : one_tap(node);
    written_[id] = {reshaped(source, node.shape), source};
    return;
  }
  try {
    bind(id, node_of_kind(id));
  } catch (const Error& error) {
    fail_in(layer_, error.what());
  }
}

std::string Emitter::node_of_kind(NodeId id) {
  const Node& node = graph_[id];
  switch (node.op) {
    case Op::argument: return model_.inputs[node.as<Position>().index].name;
    case Op::variable: {
      const int index = node.as<Position>().index;
      model_.initializers[paths_[index]] = graph_.variables[index].tensor().to(written_type(node.dtype));
      return paths_[index];
    }
    case Op::constant:
    case Op::broadcast: return expanded(unexpanded(id), node.shape);
    case Op::iota: return counting(node.shape[0], node.dtype);
    case Op::elementwise: return elementwise(node);
    case Op::permute: {
      const auto& order = node.as<std::vector<int>>();
      if (std::ranges::is_sorted(order)) return name(node.inputs[0]);
      return add("Transpose", {name(node.inputs[0])}, {{"perm", Ints(order.begin(), order.end())}});
    }
    case Op::unfold: return windows(node);
    case Op::fold: return window_sums(node);
    case Op::concat: {
      Names parts;
      for (const NodeId input : node.inputs) parts.push_back(name(input));
      return parts.size() == 1 ? parts[0]
                               : add("Concat", parts, {{"axis", std::int64_t{node.as<Position>().index}}});
    }
    case Op::gather: return gather(node);
    case Op::scatter: return scatter(node);
    case Op::reduce: return reduction(node);
    case Op::contract: return product(node);
    case Op::matmul: return add("MatMul", {as(node.inputs[0], node.dtype), as(node.inputs[1], node.dtype)});
    case Op::sort: {
      const Names in{as(node.inputs[0], computed_type(graph_[node.inputs[0]].dtype)),
                     sizes(Ints{node.as<Sort>().count})};
      const Names top = add_node("TopK", in, {{"largest", std::int64_t{node.as<Sort>().descending}}}, 2);
      return converted(top[1], DType::i64, node.dtype);
    }
    case Op::composite: return composite(node).value_or(name(*graph_.decomposition(id)));
    case Op::result:
      if (const std::optional<NodeId> equal = graph_.decomposition(id)) return name(*equal);
      return scan_results_.at({node.inputs[0], node.as<ScanResult>()});
    case Op::custom:
      fail("ONNX has no node for the custom op \"{}\"", node.as<std::shared_ptr<const Custom>>()->op.name);
    default: fail("{}", escaped_value);
  }
}

std::string Emitter::elementwise(const Node& node) {
  Fn function = node.as<Fn>();
  if (function == Fn::cast) return as(node.inputs[0], node.dtype);
  if (const std::optional<std::string> fused = function == Fn::add ? biased_product(node) : std::nullopt)
    return *fused;
  // On booleans, bitwise ops are logical ones.
  const auto is_truth = [&](NodeId id) {
    while (graph_[id].dtype != DType::boolean &&
           (graph_[id].op == Op::broadcast || graph_[id].op == Op::reshape || graph_[id].is(Fn::cast)))
      id = graph_[id].inputs[0];
    return graph_[id].dtype == DType::boolean;
  };
  if (function >= Fn::bit_and && function <= Fn::bit_xor && std::ranges::all_of(node.inputs, is_truth))
    function = function == Fn::bit_and ? Fn::both : function == Fn::bit_or ? Fn::either : Fn::not_equal;
  const bool is_logical = function == Fn::both || function == Fn::either;
  const DType dtype =
      is_logical ? DType::boolean : computed_type(graph_[node.inputs[node.inputs.size() - 1]].dtype);
  Names in;
  Shape shape;
  for (const NodeId input : node.inputs) {
    const Named operand = unexpanded(input);
    const bool is_condition = function == Fn::where && in.empty();
    in.push_back(is_condition ? operand.name : converted(operand.name, graph_[input].dtype, dtype));
    shape = broadcast_shapes("export", shape, operand.shape);
  }
  const DType result = function >= Fn::less && function <= Fn::either ? DType::boolean : dtype;
  return expanded({converted(formula(function, dtype, in), result, node.dtype), shape}, node.shape);
}

std::string Emitter::formula(Fn function, DType dtype, const Names& in) {
  static const std::map<Fn, std::string_view> direct{{Fn::negate, "Neg"},   {Fn::abs, "Abs"},
                                                     {Fn::sqrt, "Sqrt"},    {Fn::exp, "Exp"},
                                                     {Fn::log, "Log"},      {Fn::sin, "Sin"},
                                                     {Fn::cos, "Cos"},      {Fn::tanh, "Tanh"},
                                                     {Fn::erf, "Erf"},      {Fn::floor, "Floor"},
                                                     {Fn::round, "Round"},  {Fn::tan, "Tan"},
                                                     {Fn::add, "Add"},      {Fn::sigmoid, "Sigmoid"},
                                                     {Fn::subtract, "Sub"}, {Fn::multiply, "Mul"},
                                                     {Fn::divide, "Div"},   {Fn::maximum, "Max"},
                                                     {Fn::minimum, "Min"},  {Fn::pow, "Pow"},
                                                     {Fn::less, "Less"},    {Fn::equal, "Equal"},
                                                     {Fn::both, "And"},     {Fn::either, "Or"},
                                                     {Fn::where, "Where"},  {Fn::less_equal, "LessOrEqual"}};
  if (direct.contains(function)) return add(direct.at(function), in);
  if (function >= Fn::bit_and && function <= Fn::shift_right) return bitwise(function, dtype, in[0], in[1]);
  const std::string& x = in[0];
  const auto plus = [&](const std::string& a, double b) { return add("Add", {a, number(b, dtype)}); };
  const auto is_negative = [&](const std::string& a) { return add("Less", {a, number(0, dtype)}); };
  const auto is_zero = [&](const std::string& a) { return add("Equal", {a, number(0, dtype)}); };
  switch (function) {
    case Fn::relu: return is_real(dtype) ? add("Relu", in) : add("Max", {x, number(0, dtype)});
    case Fn::square: return add("Mul", {x, x});
    case Fn::rsqrt: return add("Reciprocal", {add("Sqrt", in)});
    case Fn::normal_cdf:
      return add("Mul", {plus(add("Erf", {add("Div", {x, number(std::numbers::sqrt2, dtype)})}), 1),
                         number(0.5, dtype)});
    case Fn::not_equal: return add("Not", {add("Equal", in)});
    case Fn::attains:
      return is_real(dtype) ? add("Or", {add("Equal", in), add("IsNaN", {x})}) : add("Equal", in);
    case Fn::remainder: {
      if (!is_real(dtype)) return add("Mod", in);
      const std::string rest = add("Mod", in, {{"fmod", std::int64_t{1}}});
      const std::string is_opposed = is_negative(add("Mul", {add("Sign", {rest}), in[1]}));
      return add("Where", {is_opposed, add("Add", {rest, in[1]}), rest});
    }
    case Fn::floor_divide: {
      const std::string whole = add("Div", {add("Sub", {x, formula(Fn::remainder, dtype, in)}), in[1]});
      return is_real(dtype) ? add("Where", {is_zero(in[1]), add("Div", in), add("Round", {whole})}) : whole;
    }
    case Fn::atan2: {
      const std::string angle = add("Atan", {add("Where", {is_zero(x), x, add("Div", in)})});
      const std::string opposite =
          add("Where", {is_negative(x), plus(angle, -std::numbers::pi), plus(angle, std::numbers::pi)});
      return add("Where", {is_negative(in[1]), opposite, angle});
    }
    // These two keep their digits near zero.
    case Fn::expm1:
      return add("Mul", {add("Tanh", {add("Mul", {x, number(0.5, dtype)})}), plus(add("Exp", in), 1)});
    case Fn::log1p: {
      const std::string sum = plus(x, 1), rough = add("Log", {sum});
      const std::string lost = add("Div", {add("Sub", {x, plus(sum, -1)}), sum});
      return add("Where",
                 {add("Less", {add("Abs", in), number(0.5, dtype)}), add("Add", {rough, lost}), rough});
    }
    default: fail("ONNX has no node for the function {}", info(function).name);
  }
}

std::optional<std::string> Emitter::biased_product(const Node& sum) {
  const NodeId first = unconverted(sum.inputs[0]);
  const Node &left = graph_[first], &right = graph_[sum.inputs[1]];
  if (left.op != Op::contract || written_.at(first).is_entry || right.op != Op::broadcast)
    return std::nullopt;
  const Shape& bias = graph_[right.inputs[0]].shape;
  if (bias.size() != sum.shape[1] || bias[1] != sum.shape[1]) return std::nullopt;
  return product(left, reshaped(written_.at(right.inputs[0]).source, {bias[1]}));
}

std::string Emitter::product(const Node& node, const std::string& bias) {
  const auto& [layout, result, precision] = node.as<Contraction>();
  Names in{as(node.inputs[0], node.dtype), as(node.inputs[1], node.dtype)};
  if (result != Role::output) std::swap(in[0], in[1]);
  if (!bias.empty()) in.push_back(bias);
  if (node.shape.rank() == 2)
    return add(
        "Gemm", in,
        {{"transA", std::int64_t{result == Role::filter}}, {"transB", std::int64_t{result == Role::output}}});
  if (result == Role::filter) fail("ONNX has no node for the gradient of a convolution's weight");
  const std::array axes{layout.depth, layout.height, layout.width};
  Ints kernel, strides, dilations, pads, extra;
  for (const ConvAxis& axis : std::span(axes).last(node.shape.rank() - 2)) {
    kernel.push_back(axis.kernel), strides.push_back(axis.stride), dilations.push_back(axis.dilation);
    pads.push_back(axis.padding);
    extra.push_back((axis.in + 2 * axis.padding - (axis.kernel - 1) * axis.dilation - 1) % axis.stride);
  }
  Attributes attributes{{"kernel_shape", kernel},
                        {"strides", strides},
                        {"dilations", dilations},
                        {"pads", at_both_ends(pads)},
                        {"group", std::int64_t{layout.groups}}};
  if (result == Role::input) attributes["output_padding"] = extra;
  return add(result == Role::input ? "ConvTranspose" : "Conv", in, attributes);
}

std::string Emitter::reduction(const Node& node) {
  const auto& how = node.as<Reduction>();
  Ints axes;
  for (int axis = 0; axis < node.shape.rank(); ++axis) {
    if (how.reduces(axis)) axes.push_back(axis);
  }
  if (axes.empty()) return name(node.inputs[0]);
  const DType dtype = computed_type(node.dtype);
  const std::string x = as(node.inputs[0], dtype);
  return converted(how.combine == Fn::add
                       ? add("ReduceSum", {x, sizes(axes)})
                       : add(how.combine == Fn::maximum ? "ReduceMax" : "ReduceMin", {x}, {{"axes", axes}}),
                   dtype, node.dtype);
}

}  // namespace lamina::detail::onnx
