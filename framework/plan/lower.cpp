#include <algorithm>

#include "framework/plan/passes.hpp"
#include "framework/plan/rewriter.hpp"

namespace lamina::detail {
namespace {

class Lowering {
 public:
  Lowering(const Target& target, const StepOptions& options)
      : target_(&target), options_(&options), out_(options.plain) {}

  Lowered run(const Graph& graph) {
    const std::vector<bool> live = live_nodes(graph);
    std::vector<NodeId> renamed(graph.size(), none);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!live[id]) continue;
      const Node& old = graph[id];
      Node node{old.op, old.dtype, old.shape, old.inputs, old.attribute};
      for (NodeId& input : node.inputs) input = renamed[input];
      out_.origin = old.origin;
      if (old.op == Op::custom) std::ranges::for_each(node.inputs, [&](NodeId& x) { x = row_major(x); });
      renamed[id] = old.op == Op::contract ? contraction(node) : out_.add(node);
      if (old.op == Op::argument || old.op == Op::variable || old.op == Op::custom)
        layouts_.emplace(renamed[id], Layout::row_major(old.shape));
    }
    for (Output output : graph.outputs) {
      out_.origin = graph[output.node].origin;
      output.node = copy(renamed[output.node], Layout::row_major(graph[output.node].shape),
                         -1 - std::ssize(out_.graph.outputs));
      out_.graph.outputs.push_back(output);
    }
    out_.graph.origins = graph.origins;
    return {std::move(out_.graph), std::move(engines_), std::move(layouts_)};
  }

 private:
  /// Copies with the same `tag` are shared.
  NodeId copy(NodeId x, const Layout& layout, std::int64_t tag) {
    const NodeId id =
        out_.add({Op::copy, out_.graph[x].dtype, out_.graph[x].shape, {x}, Position{static_cast<int>(tag)}});
    layouts_.emplace(id, layout);
    return id;
  }

  NodeId row_major(NodeId x) {
    const Layout wanted = Layout::row_major(out_.graph[x].shape);
    return layouts_.emplace(x, wanted).first->second == wanted ? x : copy(x, wanted, 0);
  }

  NodeId operand(NodeId x, const Contraction& op, const Engine& engine) {
    if (op.precision == Precision::bf16) x = out_.cast(x, DType::bf16);
    x = out_.cast(x, engine.operands);
    const Layout wanted = Layout::channels_last(out_.graph[x].shape, 1, engine.channel_multiple);
    return layouts_.emplace(x, wanted).first->second == wanted ? x : copy(x, wanted, engine.channel_multiple);
  }

  NodeId contraction(const Node& node) {
    const auto& op = node.as<Contraction>();
    const Engine engine = target_->engine(op, node.dtype, *options_);
    const Shape shape = engine.splits > 1 ? node.shape.inserted(0, engine.splits) : node.shape;
    const std::vector operands{operand(node.inputs[0], op, engine), operand(node.inputs[1], op, engine)};
    NodeId id = out_.add({Op::contract, engine.result, shape, operands, op});
    engines_.emplace(id, engine);
    if (!engine.fuses) layouts_.emplace(id, Layout::channels_last(shape, engine.splits > 1 ? 2 : 1));
    if (engine.splits > 1) {
      id = out_.add({Op::reduce, engine.result, node.shape.inserted(0, 1), {id}, Reduction{Fn::add, 1}});
    }
    return out_.cast(out_.reshape(id, node.shape), node.dtype);
  }

  const Target* target_;
  const StepOptions* options_;
  Rewriter out_;
  std::map<NodeId, Engine> engines_;
  std::map<NodeId, Layout> layouts_;
};

}  // namespace

Lowered lower(const Graph& graph, const Target& target, const StepOptions& options) {
  return Lowering(target, options).run(graph);
}

}  // namespace lamina::detail
