#include "onnx/export/emitter.hpp"

namespace lamina::detail::onnx {
namespace {

/// The constant that a node repeats, in the type that it is written in.
std::optional<Number> repeated_number(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op == Op::constant) return node.as<Number>();
  if (node.op != Op::broadcast && node.op != Op::reshape && !node.is(Fn::cast)) return std::nullopt;
  const DType from = written_type(graph[node.inputs[0]].dtype);
  if (is_real(from) && !is_real(node.dtype)) return std::nullopt;
  const std::optional<Number> found = repeated_number(graph, node.inputs[0]);
  return found ? std::optional(found->converted(from, written_type(node.dtype))) : std::nullopt;
}

}  // namespace

Emitter::Emitter(const Trace& trace, const Graph& graph, const Names& paths, GraphProto& target)
    : trace_(trace), graph_(graph), paths_(paths), model_(target), out_(&target) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* result = std::get_if<ScanResult>(&graph[id].attribute))
      wanted_[graph[id].inputs[0]].insert(*result);
  }
  std::map<NodeId, const Recurrence*> layers;
  for (const Recurrence& layer : trace.step.recurrences) {
    for (const Value result : layer.results) layers[trace.id(result)] = &layer;
  }
  const std::vector<bool> live = graph.live();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id] || written_.contains(id)) continue;
    write(id);
    if (layers.contains(id)) recurrence(*layers[id]);
  }
  layer_.clear();
  for (const Output& output : graph.outputs)
    target.nodes.push_back(
        {"Identity", fresh("Identity"), {name(output.node)}, {target.outputs[output.index].name}});
  target.prune();
}

std::string Emitter::fresh(std::string_view kind) { return fmt::format("/{}/{}_{}", layer_, kind, count_++); }

Names Emitter::add_node(std::string_view op, Names inputs, Attributes attributes, std::size_t outputs) {
  Names names(outputs);
  for (std::string& each : names) each = fresh(op);
  out_->nodes.push_back({std::string(op), names[0], std::move(inputs), names, std::move(attributes)});
  return names;
}

std::string Emitter::add(std::string_view op, Names inputs, Attributes attributes) {
  return add_node(op, std::move(inputs), std::move(attributes), 1)[0];
}

std::string Emitter::constant(const Tensor& tensor) { return add("Constant", {}, {{"value", tensor}}); }

std::string Emitter::size(std::int64_t number) { return add("Constant", {}, {{"value_int", number}}); }

std::string Emitter::sizes(const Ints& numbers) { return add("Constant", {}, {{"value_ints", numbers}}); }

std::string Emitter::counting(std::int64_t count, DType dtype) {
  return converted(add("Range", {size(0), size(count), size(1)}), DType::i64, dtype);
}

std::string Emitter::converted(const std::string& name, DType from, DType to) {
  return written_type(from) == written_type(to) ? name
                                                : add("Cast", {name}, {{"to", type_code(written_type(to))}});
}

const std::string& Emitter::name(NodeId id) const { return written_.at(id).name; }

std::string Emitter::reshaped(const Named& x, const Shape& shape) {
  return x.shape == shape ? x.name : add("Reshape", {x.name, sizes(shape)});
}

std::string Emitter::expanded(const Named& x, const Shape& shape) {
  return x.shape == shape ? x.name : add("Expand", {x.name, sizes(shape)});
}

Emitter::Named Emitter::unexpanded(NodeId id) {
  if (const std::optional<Number> found = repeated_number(graph_, id)) {
    const DType dtype = graph_[id].dtype;
    if (dtype == DType::i64) return {size(found->integer), {}};
    return {
        is_real(dtype) ? number(found->real, dtype) : constant(Tensor({}, Ints{found->integer}).to(dtype)),
        {}};
  }
  if (graph_[id].op == Op::broadcast) id = graph_[id].inputs[0];
  // ONNX adds axes of size 1 in front by itself.
  const Named& source = written_.at(id).source;
  Shape shape = graph_[id].shape;
  while (shape.rank() > source.shape.rank() && shape[0] == 1) shape = shape.erased(0);
  return shape == source.shape ? source : Named{name(id), graph_[id].shape};
}

NodeId Emitter::unconverted(NodeId id) const {
  while (graph_[id].is(Fn::cast) &&
         written_type(graph_[graph_[id].inputs[0]].dtype) == written_type(graph_[id].dtype))
    id = graph_[id].inputs[0];
  return id;
}

void Emitter::bind(NodeId id, const std::string& name, bool is_entry) {
  written_[id] = {name, {name, graph_[id].shape}, is_entry};
}

}  // namespace lamina::detail::onnx
