// Makes a model or a layer of a file.

#include <lamina/onnx.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include <lamina/graph/scan.hpp>

#include "framework/core/bytes.hpp"
#include "framework/training/model_state.hpp"
#include "onnx/import/call.hpp"

namespace lamina {
namespace detail::onnx {

struct Imported {
  std::filesystem::path path;
  ModelProto file;
  std::vector<Input> samples;

  std::vector<Value> run(Scope& self, std::vector<Value> values) const;
};

namespace {

constexpr std::int64_t first_opset = 13, last_opset = 22;

Input sample_of(const ValueInfo& input) {
  if (!input.sizes || input.sizes->empty()) fail("the input {} has no batch axis", excerpt(input.name));
  return {shape_of(*input.sizes).erased(0), !is_real(dtype_of_code(input.type))};
}

/// Reads the part of a file that leads to the outputs that `choose` names.
std::shared_ptr<Imported> read_part(const std::filesystem::path& path,
                                    const std::function<Names(const GraphProto&)>& choose) {
  return naming_file(path, [&] {
    ModelProto file = read_model(path);
    if (file.opset < first_opset || file.opset > last_opset)
      fail("it has opset {}, but only {} to {} load; onnx.version_converter can change it", file.opset,
           first_opset, last_opset);
    GraphProto& graph = file.graph;
    if (graph.outputs.empty()) fail("its graph has no output");
    if (const Names chosen = choose(graph); !chosen.empty()) {
      graph.outputs.clear();
      for (const std::string& name : chosen) graph.outputs.push_back({name});
    }
    const std::set<std::string> unknown = graph.prune();
    if (!unknown.empty()) fail("it has no value named {}", excerpt(*unknown.begin()));
    std::set<std::string> missing;
    find_missing_ops(graph, missing);
    if (!missing.empty()) fail("these ops are not supported: {}", fmt::join(missing, ", "));
    std::vector<Input> samples;
    std::ranges::transform(graph.inputs, std::back_inserter(samples), sample_of);
    return std::make_shared<Imported>(Imported{path, std::move(file), samples});
  });
}

std::string features_of(const GraphProto& graph) {
  for (const NodeProto& node : std::views::reverse(graph.nodes)) {
    if ((node.op == "Gemm" || node.op == "MatMul") && !node.inputs.empty()) return node.inputs[0];
  }
  fail("it has no linear layer to take off; name the value to cut at with onnx_layer");
}

/// Runs a graph that was exported for batches of `size` on one such batch after another.
std::vector<Value> in_batches_of(std::int64_t size, std::vector<Value> values,
                                 const std::function<std::vector<Value>(const std::vector<Value>&)>& run) {
  const std::int64_t count = values[0].shape()[0], turns = divide_up(count, size);
  for (Value& x : values) {
    const Shape shape = x.shape().erased(0).inserted(0, size).inserted(0, turns);
    if (x.shape()[0] != count) fail("its inputs must have one batch size");
    x = reshape(count % size == 0 ? x : take(x, 0, minimum(arange(turns * size), count - 1)), shape);
  }
  const auto turn = [&](const std::vector<Value>&, const std::vector<Value>& batch) {
    return Turn{{}, run(batch)};
  };
  values = scan(turn, {}, values).outputs;
  for (Value& y : values) {
    const Shape each = y.shape().erased(0);
    if (each.rank() == 0 || each[0] != size)
      fail("its batch size is fixed at {}, but an output has shape {}: export it with a free batch axis",
           size, each);
    y = slice(reshape(y, each.erased(0).inserted(0, -1)), 0, 0, count);
  }
  return values;
}

}  // namespace

std::vector<Value> Imported::run(Scope& self, std::vector<Value> values) const {
  return naming_file(path, [&] {
    const std::vector<ValueInfo>& inputs = file.graph.inputs;
    if (values.size() != inputs.size())
      fail("it takes {} input(s), but was given {}", inputs.size(), values.size());
    Frame frame{self, file.opset};
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Shape wanted = shape_of(*inputs[i].sizes), given = values[i].shape();
      if (!std::ranges::equal(wanted.erased(0), given.erased(0),
                              [](auto a, auto b) { return a < 0 || a == b; }))
        fail("the input {} is {}, but was given {}", excerpt(inputs[i].name), wanted, given);
      const DType dtype = dtype_of_code(inputs[i].type);
      if (!is_real(dtype) || !is_real(values[i].dtype())) values[i] = cast(values[i], frame.computed(dtype));
    }
    const auto run = [&](const std::vector<Value>& batch) { return frame.run(file.graph, batch); };
    const std::int64_t fixed = inputs.empty() ? 0 : inputs[0].sizes->front();
    return fixed < 1 || fixed == values[0].shape()[0] ? run(values)
                                                      : in_batches_of(small(fixed), values, run);
  });
}

}  // namespace detail::onnx

namespace onnx = detail::onnx;

Value OnnxLayer::run(Scope& self, const std::vector<Value>& values) const {
  return imported_->run(self, values)[0];
}

std::vector<Input> OnnxLayer::inputs() const { return imported_->samples; }
const std::map<std::string, std::string>& OnnxLayer::metadata() const { return imported_->file.metadata; }

Model import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options) {
  const auto imported = onnx::read_part(path, [&](const onnx::GraphProto&) { return options.outputs; });
  const std::vector<Input> inputs = options.inputs.empty() ? imported->samples : options.inputs;
  for (const Input& input : inputs) {
    if (std::ranges::count(input.shape, -1) > 0)
      detail::fail("{}: a sample of an input is {}; give its free sizes in the option `inputs`",
                   path.string(), input.shape);
  }
  Model model = detail::ModelState::make(
      options.model, inputs,
      [imported](Scope& self, const std::vector<Value>& in) { return imported->run(self, in); });
  // From now on only the weights' shapes are read, so the file's copies can go.
  std::map<std::string, Tensor>& weights = imported->file.graph.initializers;
  for (const auto& [name, variable] : model.parameters()) {
    if (variable.shape().rank() > 1 && weights.contains(name)) weights[name] = variable.tensor();
  }
  model.metadata() = imported->file.metadata;
  return model;
}

OnnxLayer onnx_layer(const std::filesystem::path& path, const std::string& output) {
  return OnnxLayer(onnx::read_part(path, [&](const onnx::GraphProto& graph) {
    return onnx::Names{output.empty() ? graph.outputs[0].name : output};
  }));
}

OnnxLayer onnx_backbone(const std::filesystem::path& path) {
  return OnnxLayer(onnx::read_part(
      path, [](const onnx::GraphProto& graph) { return onnx::Names{onnx::features_of(graph)}; }));
}

}  // namespace lamina
