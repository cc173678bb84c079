#include <lamina/onnx.hpp>

#include "framework/core/fail.hpp"
#include "framework/training/model_state.hpp"
#include "onnx/export/emitter.hpp"
#include "onnx/export/free_batch.hpp"

namespace lamina {
namespace detail::onnx {
namespace {

std::vector<ValueInfo> named_values(const std::string& kind, const Names& names,
                                    const std::vector<Value>& values) {
  if (!names.empty() && names.size() != values.size())
    fail("the model has {} {}(s), but {} names were given", values.size(), kind, names.size());
  std::vector<ValueInfo> infos;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Shape shape = values[i].shape();
    const std::string usual = values.size() == 1 ? kind : fmt::format("{}_{}", kind, i);
    infos.push_back({names.empty() ? usual : names[i], type_code(written_type(values[i].dtype())),
                     Ints(shape.begin(), shape.end())});
  }
  return infos;
}

GraphProto graph_for(const Model& model, std::int64_t batch, const OnnxExportOptions& options) {
  Trace trace;
  std::vector<Value> inputs;
  for (const Input& input : model.inputs()) {
    const DType dtype = input.indices ? DType::i64 : weight_type(model.precision());
    const Position position{static_cast<int>(inputs.size())};
    inputs.push_back(trace.add({Op::argument, dtype, input.shape.inserted(0, batch), {}, position}));
  }
  const std::vector<Value> outputs = model.outputs(inputs, Mode::eval);
  if (outputs.empty()) fail("the model has no output");
  GraphProto target;
  target.inputs = named_values("input", options.inputs, inputs);
  target.outputs = named_values("output", options.outputs, outputs);
  Graph graph = trace.finish(outputs);
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::assignment)
      fail_in(graph.origins[graph[output.node].origin].layer,
              "it draws random numbers or assigns a variable in evaluation mode");
  }
  std::erase_if(graph.outputs, [](const Output& output) { return output.kind == Output::Kind::fault; });

  std::map<const VariableState*, std::string> own;
  for (const auto& [path, variable] : model.state()) own.emplace(&VariableState::of(variable), path);
  Names paths;
  for (const Variable& variable : graph.variables) {
    const auto found = own.find(&VariableState::of(variable));
    paths.push_back(found != own.end() ? found->second : fmt::format("/variable_{}", paths.size()));
  }
  std::set<std::string> taken(paths.begin(), paths.end());
  for (const auto& infos : {target.inputs, target.outputs}) {
    for (const ValueInfo& info : infos) {
      if (info.name.empty() || info.name.starts_with('/') || !taken.insert(info.name).second)
        fail("the name \"{}\" is empty, starts with a slash or is taken", info.name);
    }
  }
  const Emitter written(trace, graph, paths, target);
  return target;
}

}  // namespace
}  // namespace detail::onnx

void export_onnx(const Model& model, const std::filesystem::path& path, const OnnxExportOptions& options) {
  using namespace detail::onnx;
  GraphProto graph;
  try {
    graph = with_free_batch([&](std::int64_t batch) { return graph_for(model, batch, options); });
  } catch (const Error& error) {
    detail::fail("export_onnx: {}", error.what());
  }
  write_model({std::move(graph), exported_opset, model.metadata()}, path, options.external_above);
}

}  // namespace lamina
