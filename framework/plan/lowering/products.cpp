#include "framework/plan/lowering/products.hpp"

#include <numeric>

namespace lamina::detail {
namespace {

/// A node as a window into the memory of `base`, if that were stored in `layout`.
struct StridedView {
  NodeId base;
  Layout layout;
  std::int64_t offset;
  Strides strides;
};

/// `view` shows the input of `node`. This makes it show `node`, if strides can.
bool follow(StridedView& view, const Node& node, const Shape& from) {
  const Strides old = view.strides;
  if (node.op == Op::permute) {
    for (int axis = 0; const int source : node.as<std::vector<int>>()) view.strides[axis++] = old[source];
  } else if (node.op == Op::reshape) {
    const std::optional<Strides> strides = reshaped(from, old, node.shape);
    if (!strides) return false;
    view.strides = *strides;
  } else if (node.op == Op::unfold) {
    const auto& window = node.as<Window>();
    if (window.kernel > 1 || !window.stays_inside(from, node.shape)) return false;
    view.offset -= window.before * old[window.axis];
    view.strides[window.axis] *= node.shape[window.axis] > 1 ? window.stride : 0;
    view.strides.push_back(0);
  }
  return true;
}

/// It stores no base of more than `most` elements just for this.
StridedView strided_view(Lowering& out, NodeId x, Precision precision, DType dtype, std::int64_t most) {
  const Node& node = out.graph[x];
  const NodeId own = rounded(out, x, precision, dtype);
  if (node.is_view() && !out.has_layout(own)) {
    StridedView view = strided_view(out, node.inputs[0], precision, dtype, most);
    const bool is_cheap = out.has_layout(view.base) || view.layout.elements <= most;
    if (is_cheap && follow(view, node, out.graph[node.inputs[0]].shape)) return view;
  }
  const Layout layout = out.natural_layout(own);
  return {own, layout, 0, layout.strides};
}

/// If its rows or its columns are contiguous.
std::optional<MatrixView> as_matrices(const StridedView& view, const Shape& shape) {
  const std::int64_t down = view.strides[shape.rank() - 2];
  const std::int64_t across = view.strides.back();
  const Strides batch(view.strides.begin(), view.strides.end() - 2);
  if ((across == 1 || shape[-1] == 1) && (down >= shape[-1] || shape[-2] == 1))
    return MatrixView{view.offset, std::max(down, shape[-1]), false, batch};
  if ((down == 1 || shape[-2] == 1) && across >= shape[-2])
    return MatrixView{view.offset, across, true, batch};
  return std::nullopt;
}

}  // namespace

const char* pass_name(const Contraction& op) {
  return op.result == Role::output ? "forward" : op.result == Role::input ? "dgrad" : "wgrad";
}

NodeId rounded(Lowering& out, NodeId x, Precision precision, DType dtype) {
  return out.cast(is_half(factor_type(precision)) ? out.cast(x, factor_type(precision)) : x, dtype);
}

NodeId call_contraction(Lowering& out, const Node& node, ContractionKernel kernel) {
  const auto& op = node.as<Contraction>();
  NodeIds operands;
  for (const NodeId input : node.inputs) {
    const bool is_filter = op.operand(static_cast<int>(operands.size())) == Role::filter;
    NodeId x = rounded(out, input, is_filter && kernel.rounds_filter ? Precision::f32 : op.precision,
                       kernel.operands);
    if (is_filter && kernel.transposed_filter) x = out.move_axis(x, 0, 1);
    Layout layout = Layout::channels_last(out.graph[x].shape, 1, kernel.channel_multiple);
    layout.zeroed = kernel.reads_padding;
    operands.push_back(out.in_memory(x, layout));
  }
  const Shape shape = kernel.splits > 1 ? node.shape.inserted(0, kernel.splits) : node.shape;
  const int channel_axis = kernel.splits > 1 ? 2 : 1;
  kernel.config.name += std::string(" ") + pass_name(op);
  if (kernel.config.flops == 0) kernel.config.flops = op.flops();
  kernel.config.contraction = op;
  if (kernel.config.epilogue) kernel.config.epilogue->column_axis = channel_axis;
  return out.call(std::move(kernel.config), operands, kernel.result, shape,
                  Layout::channels_last(shape, channel_axis));
}

Im2colLayout as_one_line(const Im2colLayout& layout) {
  if (!layout.pointwise() || !std::in_range<int>(layout.rows())) return layout;
  const auto pixels = static_cast<int>(layout.rows());
  return {1, layout.channels, layout.filters, layout.groups, {}, {}, {.in = pixels, .out = pixels}};
}

NodeId sum_splits(Lowering& out, const Node& node, NodeId result) {
  if (out.graph[result].shape.rank() > node.shape.rank())
    result = out.reshape(out.sum(result, 0), node.shape);
  return out.cast(result, node.dtype);
}

std::int64_t MatmulProblem::batches() const {
  return std::accumulate(batch.begin(), batch.end(), std::int64_t{1}, std::multiplies{});
}

std::int64_t MatmulProblem::start(const MatrixView& view, std::int64_t number) const {
  std::int64_t offset = view.offset;
  for (std::size_t axis = batch.size(); axis-- > 0; number /= batch[axis])
    offset += number % batch[axis] * view.batch_strides[axis];
  return offset;
}

MatmulOperands matmul_operands(Lowering& out, const Node& node, DType dtype) {
  const Precision precision = node.as<Matmul>().precision;
  NodeIds tensors;
  std::vector<MatrixView> views;
  for (const NodeId x : node.inputs) {
    const Shape& shape = out.graph[x].shape;
    // Room for the packed queries, keys and values of which it may be one.
    StridedView view = strided_view(out, x, precision, dtype, 4 * shape.size());
    if (!as_matrices(view, shape)) {
      const Layout dense = Layout::row_major(shape);
      view = {rounded(out, x, precision, dtype), dense, 0, dense.strides};
    }
    tensors.push_back(out.stored(view.base, view.layout));
    views.push_back(*as_matrices(view, shape));
  }

  // Batch axes that both operands walk with one stride become one.
  Program walk{.stores = std::vector<Store>(2)};
  for (int axis = 0; axis < node.shape.rank() - 2; ++axis) {
    if (node.shape[axis] == 1) continue;
    walk.extents.push_back(node.shape[axis]);
    for (const int side : {0, 1}) walk.stores[side].access.strides.push_back(views[side].batch_strides[axis]);
  }
  walk.merge_loops();
  for (const int side : {0, 1}) views[side].batch_strides = walk.stores[side].access.strides;
  return {
      {node.shape[-2], node.shape[-1], out.graph[node.inputs[0]].shape[-1], views[0], views[1], walk.extents},
      tensors};
}

std::optional<NodeId> unrolled_matmul(Lowering& out, const Node& node) {
  const Shape left = out.graph[node.inputs[0]].shape;
  const bool is_tiny = left[-1] == 1 || left[-2] * left[-1] * node.shape[-1] <= 128;
  if (!is_tiny || left.rank() == Shape::max_rank || out.options.plain) return std::nullopt;
  const Precision precision = node.as<Matmul>().precision;
  const Shape terms = left.inserted(-1, node.shape[-1]);
  const auto factor = [&](NodeId x, int new_axis) {
    const NodeId wide = rounded(out, x, precision, sum_type(precision));
    return out.broadcast(out.reshape(wide, out.graph[x].shape.inserted(new_axis, 1)), terms);
  };
  const NodeId products =
      out.apply(Fn::multiply, sum_type(precision), {factor(node.inputs[0], -1), factor(node.inputs[1], -3)});
  return out.cast(out.reshape(out.sum(products, terms.rank() - 2), node.shape), node.dtype);
}

}  // namespace lamina::detail
