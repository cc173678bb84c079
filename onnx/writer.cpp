#include <protozero/pbf_writer.hpp>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "onnx/fields.hpp"
#include "onnx/proto.hpp"

namespace lamina::detail::onnx {
namespace {

using Message = protozero::pbf_writer;

constexpr int ir_version = 8;
/// Runtimes want the small tensors at hand, and the others at offsets that they can map.
constexpr std::int64_t page = 4096;

void write_entry(Message out, const std::string& key, const std::string& value) {
  out.add_string(EntryField::key, key);
  out.add_string(EntryField::value, value);
}

void write_info(Message out, const ValueInfo& info) {
  out.add_string(InfoField::name, info.name);
  Message type(out, InfoField::type);
  Message tensor(type, InfoField::tensor);
  tensor.add_int64(InfoField::element, info.type);
  if (!info.sizes) return;
  // Protozero would drop a nested message that stays empty, as a scalar's shape and a free size do.
  std::string shape;
  for (const std::int64_t size : *info.sizes) {
    std::string dim;
    if (size >= 0) Message(dim).add_int64(InfoField::size, size);
    if (size == ValueInfo::batch_size) Message(dim).add_string(InfoField::symbol, "batch");
    Message(shape).add_message(InfoField::dim, dim);
  }
  tensor.add_message(InfoField::shape, shape);
}

struct Writer {
  /// The file for external data, if there is one, and what goes there.
  std::string location;
  std::vector<Tensor> external = {};
  std::int64_t offset = 0;
  std::int64_t inside = 0;

  void write_tensor(Message out, const std::string& name, const Tensor& tensor) {
    for (const std::int64_t size : tensor.shape()) out.add_int64(TensorField::dims, size);
    out.add_int64(TensorField::type, type_code(tensor.dtype()));
    out.add_string(TensorField::name, name);
    const auto bytes = static_cast<std::int64_t>(bytes_of(tensor));
    if (location.empty() || name.empty() || bytes < page) {
      inside += bytes;
      if (inside > max_file_size) fail("its tensors need external data: lower `external_above`");
      const Tensor host = tensor.to(Device::cpu());
      return out.add_bytes(TensorField::raw, bytes > 0 ? reinterpret_cast<const char*>(address_of(host)) : "",
                           bytes);
    }
    write_entry({out, TensorField::external}, "location", location);
    write_entry({out, TensorField::external}, "offset", std::to_string(offset));
    write_entry({out, TensorField::external}, "length", std::to_string(bytes));
    out.add_int64(TensorField::location, 1);
    external.push_back(tensor);
    offset += round_up(bytes, page);
  }

  void write_attribute(Message out, const std::string& name, const AttributeProto& attribute) {
    out.add_string(AttributeField::name, name);
    // Each type is numbered one below the field that holds it.
    const auto typed = [&](std::uint32_t tag) { return out.add_uint32(AttributeField::type, tag - 1), tag; };
    const auto write = [&]<class T>(const T& x) {
      if constexpr (std::is_same_v<T, std::int64_t>) out.add_int64(typed(AttributeField::i), x);
      if constexpr (std::is_same_v<T, float>) out.add_float(typed(AttributeField::f), x);
      if constexpr (std::is_same_v<T, std::string>) out.add_string(typed(AttributeField::s), x);
      if constexpr (std::is_same_v<T, Tensor>) write_tensor({out, typed(AttributeField::t)}, "", x);
      if constexpr (std::is_same_v<T, Subgraph>) write_graph({out, typed(AttributeField::g)}, name, *x);
      if constexpr (std::is_same_v<T, Ints>)
        out.add_packed_int64(typed(AttributeField::ints), x.begin(), x.end());
      if constexpr (std::is_same_v<T, Names>) {
        typed(AttributeField::strings);
        for (const std::string& text : x) out.add_string(AttributeField::strings, text);
      }
    };
    std::visit(write, attribute);
  }

  void write_graph(Message out, const std::string& name, const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      Message own(out, GraphField::node);
      for (const std::string& input : node.inputs) own.add_string(NodeField::input, input);
      for (const std::string& output : node.outputs) own.add_string(NodeField::output, output);
      own.add_string(NodeField::name, node.name);
      own.add_string(NodeField::op, node.op);
      for (const auto& [key, value] : node.attributes)
        write_attribute({own, NodeField::attribute}, key, value);
    }
    out.add_string(GraphField::name, name);
    for (const auto& [key, tensor] : graph.initializers)
      write_tensor({out, GraphField::initializer}, key, tensor);
    for (const ValueInfo& input : graph.inputs) write_info({out, GraphField::input}, input);
    for (const ValueInfo& output : graph.outputs) write_info({out, GraphField::output}, output);
  }
};

}  // namespace

void write_model(const ModelProto& model, const std::filesystem::path& path, std::int64_t external_above) {
  std::int64_t weights = 0;
  for (const auto& [name, tensor] : model.graph.initializers)
    weights += static_cast<std::int64_t>(bytes_of(tensor));
  write_file(path, [&](Replacement& file) {
    Writer writer{weights > external_above ? path.filename().string() + ".data" : ""};
    std::string bytes;
    Message out(bytes);
    out.add_int64(ModelField::ir_version, ir_version);
    out.add_string(ModelField::producer, "lamina");
    writer.write_graph({out, ModelField::graph}, "model", model.graph);
    Message(out, ModelField::opset).add_int64(OpsetField::version, model.opset);
    for (const auto& [key, value] : model.metadata) write_entry({out, ModelField::metadata}, key, value);
    if (std::ssize(bytes) > max_file_size) fail("it would be larger than 2 GiB: lower `external_above`");
    file.write(bytes);
    if (writer.external.empty()) return;
    // Both files are written before either is replaced.
    Replacement data(path.parent_path() / writer.location);
    for (const Tensor& tensor : writer.external) {
      data.write(tensor);
      data.write(std::string((page - bytes_of(tensor) % page) % page, '\0'));
    }
    data.commit();
  });
}

}  // namespace lamina::detail::onnx
