#include "framework/plan/lowering/depthwise.hpp"

namespace lamina::detail {
namespace {

class Taps {
 public:
  Taps(Rewriter& out, const Contraction& op, int rank) : out_(out), backward_(op.result == Role::input) {
    const std::array all{op.layout.depth, op.layout.height, op.layout.width};
    axes_.assign(all.end() - (rank - 2), all.end());
  }

  /// The input with its padding, or backward the upstream with zeros between its elements, so that each tap
  /// is a slice.
  NodeId pad(NodeId x) {
    for (int at = 2; const ConvAxis& axis : axes_) {
      const int span = (axis.kernel - 1) * axis.dilation;
      x = backward_
              ? out_.unslice(x, {.axis = at, .stride = axis.stride, .before = axis.padding - span},
                             axis.in + span)
              : out_.slice(x, {.axis = at, .before = axis.padding}, (axis.out - 1) * axis.stride + span + 1);
      ++at;
    }
    return x;
  }

  /// What meets `tap` at every position.
  NodeId slice(NodeId padded, int tap) {
    for (int at = static_cast<int>(axes_.size()) - 1; at >= 0; tap /= axes_[at--].kernel) {
      const ConvAxis& axis = axes_[at];
      const int shift = (backward_ ? axis.kernel - 1 - tap % axis.kernel : tap % axis.kernel) * axis.dilation;
      padded = out_.slice(padded, {.axis = at + 2, .stride = backward_ ? 1 : axis.stride, .before = -shift},
                          backward_ ? axis.in : axis.out);
    }
    return padded;
  }

 private:
  Rewriter& out_;
  bool backward_;
  std::vector<ConvAxis> axes_;
};

}  // namespace

NodeId lower_by_taps(Lowering& out, const Node& node, DType stored, bool stores_padding) {
  const auto& op = node.as<Contraction>();
  const Shape& shape = node.shape;
  const auto channels_last = [&](NodeId x, Role role) {
    return out.stored(x, Layout::channels_last(out.graph[x].shape, role == Role::filter ? 0 : 1));
  };
  std::array<NodeId, 2> operands{};
  for (const int which : {0, 1})
    operands.at(which) =
        channels_last(rounded(out, node.inputs[which], op.precision, stored), op.operand(which));
  if (op.result == Role::input) std::swap(operands[0], operands[1]);
  const DType dtype = sum_type(op.precision);
  const int count = op.layout.taps();
  Taps taps(out, op, shape.rank());
  const NodeId padded = taps.pad(operands[0]);
  const NodeId source = stores_padding ? channels_last(padded, Role::input) : padded;
  const auto seen = [&](int tap) { return out.cast(taps.slice(source, tap), dtype); };
  Shape channels{1, op.layout.channels};
  while (channels.rank() < shape.rank()) channels.push_back(1);

  if (op.result == Role::filter) {
    const NodeId upstream = out.cast(operands[1], dtype);
    const Reduction pixels{Fn::add, (1U << shape.rank()) - 1 - 2};
    NodeIds sums;
    for (int tap = 0; tap < count; ++tap) {
      const NodeId terms = out.apply(Fn::multiply, dtype, {seen(tap), upstream});
      sums.push_back(out.reshape(out.add({Op::reduce, dtype, channels, {terms}, pixels}), {shape[0], 1}));
    }
    return out.cast(out.reshape(out.add({Op::concat, dtype, {shape[0], count}, sums, Position{1}}), shape),
                    node.dtype);
  }

  const NodeId filter = out.reshape(operands[1], {op.layout.channels, count});
  NodeId sum = out.constant(dtype, shape);
  for (int tap = 0; tap < count; ++tap) {
    const NodeId own = out.reshape(out.slice(filter, {.axis = 1, .before = -tap}, 1), channels);
    sum = out.apply(Fn::multiply_add, dtype, {seen(tap), out.broadcast(out.cast(own, dtype), shape), sum});
  }
  return channels_last(out.cast(sum, node.dtype), op.result);
}

}  // namespace lamina::detail
