#include "framework/plan/lowering/lowering.hpp"

#include <algorithm>

#include "framework/plan/lowering/closing.hpp"

namespace lamina::detail {

void decompose(Graph& graph, const Target& target, const StepOptions& options) {
  // Backwards, so that a later result still finds its composite whole.
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const std::optional<NodeId> equal = graph.decomposition(id);
    if (!equal) continue;
    Node& node = graph[id];
    if (options.plain || !target.has_kernel(graph, node.op == Op::result ? graph[node.inputs[0]] : node)) {
      node = {.op = Op::reshape,
              .dtype = node.dtype,
              .shape = node.shape,
              .inputs = {*equal},
              .origin = node.origin};
    } else {
      node.inputs.resize(node.op == Op::composite ? node.as<Composite>().operands : 1);
    }
  }
  close_scans(graph);
}

Lowered Lowering::run(const Graph& traced) {
  const std::vector<bool> live = traced.live();
  std::vector<NodeId> renamed(traced.size(), none);
  for (NodeId id = 0; id < traced.size(); ++id) {
    if (!live[id]) continue;
    const Node& old = traced[id];
    Node node{old.op, old.dtype, old.shape, old.inputs, old.attribute};
    for (NodeId& input : node.inputs) input = renamed[input];
    origin = old.origin;
    renamed[id] = lower(std::move(node));
  }
  for (Output bound : traced.outputs) {
    origin = traced[bound.node].origin;
    bound.node = output(renamed[bound.node], bound.kind);
    graph.outputs.push_back(bound);
  }
  is_invariant(graph.size() - 1);  // while the graph is still here
  graph.origins = traced.origins;
  out_.graph = std::move(graph);
  return std::move(out_);
}

NodeId Lowering::lower(Node node) {
  // A call that computes in a wider type than its node's gives all its results in that.
  if (node.op == Op::result && graph[node.inputs[0]].is(Fn::cast)) {
    node.inputs = graph[node.inputs[0]].inputs;
    const DType narrow = std::exchange(node.dtype, graph[node.inputs[0]].dtype);
    return cast(lower(std::move(node)), narrow);
  }
  const NodeId id = add(std::move(node));
  const Node& added = graph[id];
  if (added.op == Op::argument || added.op == Op::variable || added.op == Op::result)
    out_.layouts.try_emplace(id, Layout::row_major(added.shape));
  if (!added.needs_kernel() && added.op != Op::concat) return id;
  if (const auto known = replacements_.find(id); known != replacements_.end()) return known->second;
  const NodeId replacement = added.op == Op::concat ? concat(added)
                             : added.op == Op::scan ? scan(added)
                                                    : target_.lower(*this, added);
  replacements_.emplace(replacement, replacement);
  return replacements_[id] = replacement;
}

// Left as it is, a concatenation fuses, but every element tries every part.
NodeId Lowering::concat(Node node) {
  const std::int64_t parts = std::ssize(node.inputs);
  // In a scan's body, where the gradients of gates are joined, the parts take too long for that.
  if (!first_invariant_ &&
      (parts <= costs.fused_parts || (parts <= 8 && costs.is_small(parts * node.shape.size()))))
    return add(node);
  for (NodeId& part : node.inputs) part = new_copy(part);
  const NodeId whole = add(node);
  for (std::int64_t start = 0; const NodeId part : node.inputs) {
    out_.parts.emplace(part, Lowered::Part{whole, start});
    start += graph[part].shape[node.as<Position>().index];
  }
  inner_axes_.emplace(whole, node.shape.rank() - 1);
  return whole;
}

// An output is a copy, which usually computes it, unless a kernel can write it where it belongs.
NodeId Lowering::output(NodeId x, Output::Kind kind) {
  const Layout wanted = Layout::row_major(graph[x].shape);
  const bool is_update = graph[x].op == Op::call && out_.configs[graph[x].as<Position>().index]->in_place;
  if (kind == Output::Kind::result || (kind == Output::Kind::assignment && is_update)) {
    const std::optional<NodeId> own = same_memory(x, wanted);
    if (own && (graph[*own].op == Op::call || inner_axes_.contains(*own)) && !out_.homes.contains(*own) &&
        outputs_.insert(*own).second)
      return *own;
  }
  return out_.layouts.emplace(new_copy(x), wanted).first->first;
}

NodeId Lowering::new_copy(NodeId x) {
  return add({Op::copy, graph[x].dtype, graph[x].shape, {x}, Position{graph.size()}});
}

NodeId Lowering::stored(NodeId x, const Layout& wanted) {
  if (out_.layouts.try_emplace(x, wanted).first->second != wanted) {
    const auto [copy, is_new] = copies_.try_emplace({x, wanted});
    if (is_new) out_.layouts.emplace(copy->second = new_copy(x), wanted);
    x = copy->second;
  }
  out_.layouts.at(x).zeroed |= wanted.zeroed;
  return x;
}

/// The node beneath reshapes and permutations whose memory is, or can be made, that of `x` as `wanted`.
std::optional<NodeId> Lowering::same_memory(NodeId x, Layout wanted) {
  if (wanted.elements != graph[x].shape.size()) return std::nullopt;
  for (; !has_layout(x); x = graph[x].inputs[0]) {
    const Node& node = graph[x];
    if (const auto inner = inner_axes_.find(x); inner != inner_axes_.end())
      return wanted.strides[inner->second] <= 1 ? std::optional(stored(x, wanted)) : std::nullopt;
    if (node.op == Op::permute) {
      const Strides outer = wanted.strides;
      for (int axis = 0; const int source : node.as<std::vector<int>>())
        wanted.strides[source] = outer[axis++];
      continue;
    }
    if (node.op != Op::reshape) return std::nullopt;
    const std::optional<Strides> beneath = reshaped(node.shape, wanted.strides, graph[node.inputs[0]].shape);
    if (!beneath) return std::nullopt;
    wanted.strides = *beneath;
  }
  return out_.layouts.at(x) == wanted ? std::optional(x) : std::nullopt;
}

NodeId Lowering::in_memory(NodeId x, const Layout& wanted) {
  if (const std::optional<NodeId> same = same_memory(x, wanted)) return *same;
  // The other readers of a tensor whose outer axes were merged can then load it too.
  const Node& node = graph[x];
  if (node.op == Op::reshape && wanted == Layout::row_major(node.shape)) {
    const Shape& from = graph[node.inputs[0]].shape;
    if (from.rank() > 0 && node.shape.rank() > 0 && from[-1] == node.shape[-1])
      return stored(node.inputs[0], Layout::row_major(from));
  }
  return stored(x, wanted);
}

Layout Lowering::natural_layout(NodeId x) const {
  if (has_layout(x)) return out_.layouts.at(x);
  const auto inner = inner_axes_.find(x);
  return inner == inner_axes_.end() ? Layout::row_major(graph[x].shape)
                                    : Layout::channels_last(graph[x].shape, inner->second);
}

NodeId Lowering::call(KernelConfig config, NodeIds operands, DType dtype, const Shape& shape,
                      const std::optional<Layout>& layout) {
  const NodeId id =
      add({Op::call, dtype, shape, std::move(operands), Position{static_cast<int>(out_.configs.size())}});
  if (config.epilogue) {
    inner_axes_.emplace(id, config.epilogue->column_axis);
  } else {
    out_.layouts.emplace(id, layout ? *layout : Layout::row_major(shape));
  }
  out_.configs.push_back(std::make_shared<const KernelConfig>(std::move(config)));
  return id;
}

NodeId Lowering::custom(const Node& node, std::any launcher) {
  const Custom& custom = *node.as<std::shared_ptr<const Custom>>();
  NodeIds operands;
  for (const NodeId x : node.inputs) {
    if (operands.size() >= custom.input_homes.size()) {
      operands.push_back(in_memory(x));
      continue;
    }
    // The copy usually computes `x`, so it belongs to the same layer.
    const NodeId copy = new_copy(x);
    graph[copy].origin = graph[x].origin;
    out_.homes.emplace(copy, custom.input_homes[operands.size()]);
    operands.push_back(stored(copy, Layout::row_major(graph[x].shape)));
  }
  const NodeId id = call({"custom " + custom.op.name, std::move(launcher)}, operands, node.dtype, node.shape);
  if (custom.output_home != nullptr) out_.homes.emplace(id, custom.output_home);
  return id;
}

}  // namespace lamina::detail
