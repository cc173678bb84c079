// Runs the nodes of a graph, and gives the file's tensors their places in the model.

#include <algorithm>
#include <cstring>

#include "framework/core/bytes.hpp"
#include "framework/graph/layer_tree.hpp"
#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

const Importers& importers() {
  static const Importers all = [] {
    Importers merged;
    for (const auto table :
         {math_importers, shape_importers, indexing_importers, window_importers, layer_importers})
      merged.merge(table());
    return merged;
  }();
  return all;
}

/// Exporters also keep plain numbers among the initialisers, under names such as "val_7".
bool is_parameter(const std::string& name, const Tensor& tensor) {
  return is_real(tensor.dtype()) &&
         (tensor.shape().size() > 1 || name.find_first_of(".:") != std::string::npos);
}

Tensor constant_of(Call& call) {
  const auto given = [&](const char* name) { return call.node.attributes.contains(name); };
  const auto list = [](const auto& numbers) { return Tensor({std::ssize(numbers)}, numbers); };
  if (given("value_int")) return scalar_tensor(call.attribute<std::int64_t>("value_int"));
  if (given("value_ints")) return list(call.attribute<Ints>("value_ints"));
  if (given("value_float")) return Tensor::full({}, call.attribute<float>("value_float"));
  if (given("value_floats")) return list(call.attribute<std::vector<float>>("value_floats"));
  return call.attribute<Tensor>("value");
}

std::vector<Operand> outputs_of(Call& call) {
  const std::string path = call.frame.prefix + call.node.outputs[0];
  if (call.node.op == "Constant") return {Stored{constant_of(call), path, false}};
  if (call.node.op != "Identity") {
    const std::vector<Value> values = importers().at(call.node.op)(call).all;
    return {values.begin(), values.end()};
  }
  Operand same = call.has(0) ? call.operand(0) : Value();
  // PyTorch writes tied matrices so, but also biases and statistics that merely happen to be equal.
  if (auto* stored = std::get_if<Stored>(&same); stored && stored->tensor.shape().rank() == 1)
    stored->path = path;
  return {same};
}

}  // namespace

void find_missing_ops(const GraphProto& graph, std::set<std::string>& missing) {
  for (const NodeProto& node : graph.nodes) {
    if (node.op != "Constant" && node.op != "Identity" && !importers().contains(node.op))
      missing.insert(excerpt(node.op));
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<Subgraph>(&attribute)) find_missing_ops(**body, missing);
    }
  }
}

Value parameter_from(Scope& self, std::string_view name, const Tensor& initial) {
  return self.parameter(name, initial.shape(), [&](const Shape&, std::uint64_t) { return initial; });
}

DType Frame::computed(DType dtype) const { return is_real(dtype) ? weight_type(self.precision()) : dtype; }

const Operand& Frame::find(const std::string& name) const {
  if (const auto found = operands.find(name); found != operands.end()) return found->second;
  if (outer == nullptr) fail("no input, initialiser or earlier node gives {}", excerpt(name));
  return outer->find(name);
}

Value Frame::value_of(const Operand& operand) const {
  const auto* stored = std::get_if<Stored>(&operand);
  if (stored == nullptr) return std::get<Value>(operand);
  const Tensor& tensor = stored->tensor;
  if (tensor.shape().size() == 0) return {};
  if (stored->trained) return parameter_from(self, stored->path, tensor);
  const DType dtype = computed(tensor.dtype());
  if (tensor.shape().size() <= std::int64_t{2} * Shape::max_rank) return literal(tensor.to(dtype));
  const std::size_t width = size_of(tensor.dtype());
  if (std::memcmp(address_of(tensor), address_of(tensor) + width, bytes_of(tensor) - width) == 0)
    return broadcast_to(literal(tensor.reshape({tensor.shape().size()}).rows(0, 1).to(dtype)),
                        tensor.shape());
  return self.state("constants." + stored->path, tensor);
}

std::vector<Value> Frame::run(const GraphProto& graph, const std::vector<Value>& inputs) {
  const auto define = [&](const std::string& name, const Operand& operand) {
    if (!name.empty() && !operands.emplace(name, operand).second)
      fail("two values are named {}", excerpt(name));
  };
  if (inputs.size() != graph.inputs.size())
    fail("the graph takes {} input(s), but was given {}", graph.inputs.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].name, inputs[i]);
  for (const auto& [name, tensor] : graph.initializers)
    define(name, Stored{tensor, prefix + name, is_parameter(name, tensor)});
  // An op may leave out its last outputs, which is an error only if something takes them.
  std::set<std::string_view> taken;
  for (const NodeProto& node : graph.nodes) taken.insert(node.inputs.begin(), node.inputs.end());
  for (const ValueInfo& output : graph.outputs) taken.insert(output.name);
  for (const NodeProto& node : graph.nodes) {
    const std::string& name = node.name.empty() ? node.outputs[0] : node.name;
    const Origin origin(self.path().empty() ? name : self.path() + "." + name);
    try {
      Call call(*this, node);
      const std::vector<Operand> outputs = outputs_of(call);
      call.check_all_asked();
      for (std::size_t i = 0; const std::string& output : node.outputs) {
        if (i >= outputs.size() && !output.empty() && taken.contains(output))
          fail("output {} is not supported", i);
        if (i < outputs.size()) define(output, outputs[i]);
        ++i;
      }
    } catch (const Error& error) {
      fail("{} node {}: {}", node.op, excerpt(name), error.what());
    }
  }
  std::vector<Value> outputs;
  for (const ValueInfo& output : graph.outputs) {
    if (!Trace::is_set(outputs.emplace_back(value_of(find(output.name)))))
      fail("the output {} has no elements", excerpt(output.name));
  }
  return outputs;
}

}  // namespace lamina::detail::onnx
