#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/depthwise.hpp"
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
      renamed[id] = old.op == Op::contract ? contraction(node)
                    : old.op == Op::custom ? custom(node)
                                           : out_.add(node);
      if (old.op == Op::argument || old.op == Op::variable || old.op == Op::custom || old.op == Op::byproduct)
        layouts_.emplace(renamed[id], Layout::row_major(old.shape));
    }
    for (Output output : graph.outputs) {
      output.node = own_copy(renamed[output.node], graph[output.node].origin);
      out_.graph.outputs.push_back(output);
    }
    out_.graph.origins = graph.origins;
    return {std::move(out_.graph), std::move(engines_), std::move(layouts_), std::move(homes_)};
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

  /// A row-major one that nothing else reads. It usually computes `x`, so it belongs to the `origin` of that.
  NodeId own_copy(NodeId x, int origin) {
    const NodeId id = copy(x, Layout::row_major(out_.graph[x].shape), -++own_copies_);
    out_.graph.nodes[id].origin = origin;
    return id;
  }

  /// `x` or a copy, in memory as `wanted`.
  NodeId stored(NodeId x, const Layout& wanted, int tag) {
    return layouts_.emplace(x, wanted).first->second == wanted ? x : copy(x, wanted, tag);
  }
  /// The same for a kernel that sees only memory, to which reshaping the outer axes makes no difference.
  NodeId in_memory(NodeId x, const Layout& wanted, int tag) {
    const Node& node = out_.graph[x];
    if (node.op == Op::reshape && wanted == Layout::row_major(node.shape)) {
      const Shape& from = out_.graph[node.inputs[0]].shape;
      if (from.rank() > 0 && node.shape.rank() > 0 && from[-1] == node.shape[-1])
        return stored(node.inputs[0], Layout::row_major(from), 0);
    }
    return stored(x, wanted, tag);
  }

  NodeId custom(Node node) {
    const auto op = node.as<std::shared_ptr<const Custom>>();
    for (std::size_t which = 0; which < node.inputs.size(); ++which) {
      NodeId& x = node.inputs[which];
      const Layout wanted = Layout::row_major(out_.graph[x].shape);
      if (which < op->input_homes.size()) {
        homes_.emplace(x = own_copy(x, out_.graph[x].origin), op->input_homes[which]);
      } else {
        // Ops other than attention are told the shapes of their inputs.
        x = op->attention ? in_memory(x, wanted, 0) : stored(x, wanted, 0);
      }
    }
    const NodeId id = out_.add(node);
    if (op->output_home != nullptr) homes_.emplace(id, op->output_home);
    return id;
  }

  NodeId rounded(NodeId x, const Contraction& op, const Engine& engine) {
    return out_.cast(op.precision == Precision::bf16 ? out_.cast(x, DType::bf16) : x, engine.operands);
  }

  NodeId operand(NodeId x, const Contraction& op, const Engine& engine) {
    x = rounded(x, op, engine);
    return in_memory(x, Layout::channels_last(out_.graph[x].shape, 1, engine.channel_multiple),
                     engine.channel_multiple);
  }

  NodeId depthwise(const Node& node, const Engine& engine) {
    const auto& op = node.as<Contraction>();
    const auto channels_last = [&](NodeId x, Role role) {
      const int axis = role == Role::filter ? 0 : 1;
      return stored(x, Layout::channels_last(out_.graph[x].shape, axis), axis == 0 ? 2 : 1);
    };
    std::array operands{node.inputs[0], node.inputs[1]};
    for (const int which : {0, 1})
      operands.at(which) = channels_last(rounded(operands.at(which), op, engine), op.operand(which));
    const auto padded = [&](NodeId x) { return engine.stores_padding ? channels_last(x, Role::input) : x; };
    const NodeId result = out_.cast(by_taps(out_, op, operands, node.shape, padded), node.dtype);
    return op.result == Role::filter ? result : channels_last(result, op.result);
  }

  NodeId contraction(const Node& node) {
    auto op = node.as<Contraction>();
    std::array operands{node.inputs[0], node.inputs[1]};
    Engine engine = target_->engine(op, node.dtype, *options_);
    if (engine.by_taps) return depthwise(node, engine);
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
    return out_.slice(out_.reshape(out_.move_axis(x, shape.rank(), 1), shape), {1}, channels);
  }

  /// The way back for a filter of shape `filter`, which may have an axis of splits in front.
  NodeId channels_to_taps(NodeId x, const Shape& filter) {
    const Shape shape = out_.graph[x].shape;
    const int axis = shape.rank() - filter.rank() + 1;
    Shape split = shape.erased(-1).inserted(axis, filter[-1]);
    split[axis + 1] = filter[1];
    return out_.move_axis(out_.reshape(out_.slice(x, {axis}, filter[-1] * filter[1]), split), axis,
                          split.rank() - 1);
  }

  const Target* target_;
  const StepOptions* options_;
  Rewriter out_;
  std::map<NodeId, Engine> engines_;
  std::map<NodeId, Layout> layouts_;
  std::map<NodeId, std::byte*> homes_;
  int own_copies_ = 0;
};

}  // namespace

Lowered lower(const Graph& graph, const Target& target, const StepOptions& options) {
  return Lowering(target, options).run(graph);
}

}  // namespace lamina::detail
