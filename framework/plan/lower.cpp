#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"
#include "framework/plan/rewriter.hpp"

namespace lamina::detail {
namespace {

class Lowering {
 public:
  Lowering(const Target& target, const StepOptions& options)
      : target_(&target), options_(&options), out_(options.plain) {}

  Lowered run(Graph graph) {
    for (Node& node : graph.nodes) {
      if (node.op == Op::either) choose(node, graph);
    }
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
      if (old.op == Op::argument || old.op == Op::variable || old.op == Op::custom || old.op == Op::byproduct)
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
  /// Leaves `node` one input, which it passes on.
  void choose(Node& node, const Graph& graph) const {
    const std::optional<Attention>& pass =
        graph[node.inputs[1]].as<std::shared_ptr<const Custom>>()->attention;
    const bool fused = pass && !options_->plain && target_->has_kernel(*pass);
    node.op = Op::reshape;
    node.inputs = {node.inputs[fused ? 1 : 0]};
  }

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
    auto op = node.as<Contraction>();
    std::array operands{node.inputs[0], node.inputs[1]};
    Engine engine = target_->engine(op, node.dtype, *options_);
    Shape shape = node.shape;
    const bool unfolds = engine.unfolds_width;
    if (unfolds) {
      unfold_width(op, operands, engine.channel_multiple);
      if (op.result == Role::filter) shape[1] = op.layout.channels, shape[-1] = 1;
      engine = target_->engine(op, node.dtype, *options_);
    }

    if (engine.splits > 1) shape = shape.inserted(0, engine.splits);
    NodeId id = out_.add({Op::contract,
                          engine.result,
                          shape,
                          {operand(operands[0], op, engine), operand(operands[1], op, engine)},
                          op});
    engines_.emplace(id, engine);
    if (!engine.fuses) layouts_.emplace(id, Layout::channels_last(shape, engine.splits > 1 ? 2 : 1));
    if (unfolds && op.result == Role::filter) id = channels_to_taps(id, node.shape);
    if (engine.splits > 1)
      id = out_.add({Op::reduce, engine.result, node.shape.inserted(0, 1), {id}, Reduction{Fn::add, 1}});
    return out_.cast(out_.reshape(id, node.shape), node.dtype);
  }

  /// Makes `op` a convolution one tap wide, whose channels are the old taps along the width times the old
  /// channels.
  void unfold_width(Contraction& op, std::array<NodeId, 2>& operands, int multiple) {
    const ConvAxis width = op.layout.width;
    op.layout.width = {.in = width.out, .out = width.out};
    op.layout.channels =
        static_cast<int>(round_up(std::int64_t{op.layout.channels} * width.kernel, multiple));
    const Window window{out_.graph[operands[0]].shape.rank() - 1, width.kernel, width.stride, width.dilation,
                        width.padding};
    operands[0] = taps_to_channels(out_.unfold(operands[0], window, width.out), op.layout.channels);
    if (op.result == Role::filter) return;
    const NodeId filter = taps_to_channels(operands[1], op.layout.channels);
    const Shape shape = out_.graph[filter].shape;
    operands[1] = out_.reshape(filter, shape.inserted(shape.rank(), 1));
  }

  /// [n, c, ..., taps] becomes [n, taps * c and zeros up to `channels`, ...].
  NodeId taps_to_channels(NodeId x, int channels) {
    Shape shape = out_.graph[x].shape.erased(-1);
    shape[1] *= out_.graph[x].shape[-1];
    return out_.resize(out_.reshape(out_.move_axis(x, shape.rank(), 1), shape), 1, channels);
  }

  /// The way back for a filter of shape `filter`, which may have an axis of splits in front.
  NodeId channels_to_taps(NodeId x, const Shape& filter) {
    const Shape shape = out_.graph[x].shape;
    const int axis = shape.rank() - filter.rank() + 1;
    Shape split = shape.erased(-1).inserted(axis, filter[-1]);
    split[axis + 1] = filter[1];
    return out_.move_axis(out_.reshape(out_.resize(x, axis, filter[-1] * filter[1]), split), axis,
                          split.rank() - 1);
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
