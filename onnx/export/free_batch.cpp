// A trace has fixed shapes. So the model is written for three batch sizes: two tell how each size grows with
// the batch, and the third that it does so in a straight line. Anything else that differs is an error.

#include "onnx/export/free_batch.hpp"

#include <algorithm>
#include <cstring>

#include "framework/core/bytes.hpp"
#include "onnx/export/emitter.hpp"

namespace lamina::detail::onnx {
namespace {

/// Sizes that a layer is unlikely to have, where a reshape could vanish.
constexpr std::array<std::int64_t, 3> batches{58, 59, 67};
constexpr const char* batch_value = "/batch";

template <class T>
using Three = std::array<T, batches.size()>;

bool is_same(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  return address_of(a) == address_of(b) ||
         std::memcmp(address_of(a.to(Device::cpu())), address_of(b.to(Device::cpu())), bytes_of(a)) == 0;
}

/// The numbers of a constant that may grow with the batch.
std::optional<Ints> sizes_in(const NodeProto& node) {
  if (node.attributes.contains("value_int"))
    return Ints{std::get<std::int64_t>(node.attributes.at("value_int"))};
  if (node.attributes.contains("value_ints")) return std::get<Ints>(node.attributes.at("value_ints"));
  return std::nullopt;
}

/// But for the sizes and the subgraphs in them.
bool is_same(const NodeProto& a, const NodeProto& b) {
  const auto same_attribute = [](const auto& first, const auto& second) {
    const auto same_value = [&]<class T>(const T& x) {
      const T* other = std::get_if<T>(&second.second);
      if constexpr (std::is_same_v<T, Tensor>) {
        return other && is_same(x, *other);
      } else {
        return other && (std::is_same_v<T, Subgraph> || x == *other);
      }
    };
    return first.first == second.first && std::visit(same_value, first.second);
  };
  if (a.op != b.op || a.inputs != b.inputs || a.outputs != b.outputs) return false;
  if (sizes_in(a) && sizes_in(b)) return sizes_in(a)->size() == sizes_in(b)->size();
  return std::ranges::equal(a.attributes, b.attributes, same_attribute);
}

[[noreturn]] void fail_at(const NodeProto& node) {
  fail_in(node.name.substr(1, node.name.rfind('/') - 1), "its constants or ops depend on the batch size");
}

/// The nodes that give `sizes` for any batch. A reshape can work out one size by itself.
std::vector<NodeProto> growing_sizes(const NodeProto& node, const Three<Ints>& sizes, bool is_reshaping) {
  Ints slopes(sizes[0].size()), offsets = slopes, open = sizes[0];
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    slopes[i] = sizes[1][i] - sizes[0][i];
    offsets[i] = sizes[0][i] - slopes[i] * batches[0];
    if (slopes[i] * batches[2] + offsets[i] != sizes[2][i]) fail_at(node);
    if (slopes[i] != 0) open[i] = -1;
  }
  const std::string& name = node.name;
  const Shape shape = node.attributes.contains("value_int") ? Shape{} : Shape{std::ssize(open)};
  const auto constant = [&](const std::string& own, const Ints& numbers) {
    return NodeProto{"Constant", own, {}, {own}, {{"value", Tensor(shape, numbers)}}};
  };
  if (sizes[0] == sizes[1] || (is_reshaping && std::ranges::count(open, -1) == 1))
    return {constant(name, open)};
  return {constant(name + "_slopes", slopes),
          constant(name + "_offsets", offsets),
          {"Mul", name + "_grown", {batch_value, name + "_slopes"}, {name + "_grown"}},
          {"Add", name, {name + "_grown", name + "_offsets"}, {name}}};
}

/// Those that a layer makes while it is traced can differ too.
std::set<std::string> unsteady_variables(const Three<GraphProto>& graphs) {
  std::set<std::string> names;
  for (const GraphProto& other : graphs) {
    for (const auto& [name, tensor] : graphs[0].initializers) {
      if (!other.initializers.contains(name) || !is_same(tensor, other.initializers.at(name)))
        names.insert(name);
    }
  }
  return names;
}

/// Makes the first of the graphs right for any batch size.
void free_nodes(const Three<GraphProto*>& graphs, const std::set<std::string>& unsteady) {
  std::vector<NodeProto> nodes;
  const std::vector<NodeProto>& first = graphs[0]->nodes;
  for (std::size_t at = 0; at < first.size(); ++at) {
    const NodeProto& node = first[at];
    for (const GraphProto* other : graphs) {
      if (at >= other->nodes.size() || !is_same(node, other->nodes[at])) fail_at(node);
    }
    if (std::ranges::any_of(node.inputs, [&](const std::string& name) { return unsteady.contains(name); }))
      fail_at(node);
    const auto in = [&](int which) -> const NodeProto& { return graphs.at(which)->nodes[at]; };
    const auto body = [&](int which) { return std::get<Subgraph>(in(which).attributes.at("body")).get(); };
    if (node.attributes.contains("body")) free_nodes({body(0), body(1), body(2)}, unsteady);
    if (!sizes_in(node)) {
      nodes.push_back(node);
      continue;
    }
    const bool is_reshaping =
        at + 1 < first.size() && first[at + 1].op == "Reshape" && first[at + 1].inputs[1] == node.name;
    std::ranges::move(
        growing_sizes(node, {*sizes_in(in(0)), *sizes_in(in(1)), *sizes_in(in(2))}, is_reshaping),
        std::back_inserter(nodes));
  }
  graphs[0]->nodes = std::move(nodes);
}

void free_sizes(std::vector<ValueInfo>& infos, const std::vector<ValueInfo>& others) {
  for (std::size_t i = 0; i < infos.size(); ++i) {
    for (std::size_t axis = 0; std::int64_t& size : *infos[i].sizes) {
      const std::int64_t other = others[i].sizes->at(axis++);
      if (size != other)
        size = size == batches[0] && other == batches[1] ? ValueInfo::batch_size : ValueInfo::free_size;
    }
  }
}

}  // namespace

GraphProto with_free_batch(const std::function<GraphProto(std::int64_t batch)>& graph_for) {
  Three<GraphProto> graphs;
  std::ranges::transform(batches, graphs.begin(), graph_for);
  free_nodes({graphs.data(), &graphs[1], &graphs[2]}, unsteady_variables(graphs));
  GraphProto& graph = graphs[0];
  free_sizes(graph.inputs, graphs[1].inputs);
  free_sizes(graph.outputs, graphs[1].outputs);
  if (!graph.inputs.empty()) {
    graph.nodes.insert(
        graph.nodes.begin(),
        {{"Shape", "/first_axis", {graph.inputs[0].name}, {"/first_axis"}, {{"end", std::int64_t{1}}}},
         {"Squeeze", batch_value, {"/first_axis"}, {batch_value}}});
  }
  graph.prune();
  return std::move(graph);
}

}  // namespace lamina::detail::onnx
