#include "framework/graph/graph.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace lamina::detail {

Number Number::of(double value, DType dtype) { return Number{.real = value}.converted(DType::f64, dtype); }

Number Number::converted(DType from, DType to) const {
  return with_type(to, [&]<class T>(T) {
    const T value = is_real(from) ? static_cast<T>(real) : static_cast<T>(integer);
    return is_real(to) ? Number{.real = static_cast<double>(value)}
                       : Number{.integer = static_cast<std::int64_t>(value)};
  });
}

bool Number::operator==(const Number& other) const {
  return std::bit_cast<std::int64_t>(real) == std::bit_cast<std::int64_t>(other.real) &&
         integer == other.integer;
}

Number Reduction::identity(DType dtype) const {
  if (combine == Fn::add) return {};
  const bool lowest = combine == Fn::maximum;
  if (is_real(dtype)) return {.real = (lowest ? -1 : 1) * std::numeric_limits<double>::infinity()};
  return with_type(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    return Number{.integer = static_cast<std::int64_t>(lowest ? Limits::lowest() : Limits::max())};
  });
}

std::int64_t hash_of(const Node& node) {
  std::int64_t hash = 0;
  const auto take = [&](auto... fields) { ((hash = fn::mix(hash, static_cast<std::int64_t>(fields))), ...); };
  const auto bits = [](double real) { return std::bit_cast<std::int64_t>(real); };
  take(node.op, node.dtype);
  std::ranges::for_each(node.shape, take);
  std::ranges::for_each(node.inputs, take);
  const auto visit = [&]<class T>(const T& x) {
    if constexpr (std::is_same_v<T, Fn>) take(x);
    if constexpr (std::is_same_v<T, Number>) take(bits(x.real), x.integer);
    if constexpr (std::is_same_v<T, Position>) take(x.index);
    if constexpr (std::is_same_v<T, Reduction>) take(x.combine, x.axes);
    if constexpr (std::is_same_v<T, Window>) take(x.axis, x.stride, x.dilation, x.before, bits(x.fill));
    if constexpr (std::is_same_v<T, std::vector<int>>) std::ranges::for_each(x, take);
    if constexpr (std::is_same_v<T, Matmul>) take(x.precision);
    if constexpr (std::is_same_v<T, Sort>) take(x.count, x.descending);
    if constexpr (std::is_same_v<T, Scatter>) take(x.axis, x.adds);
    // Its decomposition holds its options.
    if constexpr (std::is_same_v<T, Composite>) take(x.name.index(), x.operands);
    if constexpr (std::is_same_v<T, std::shared_ptr<const Custom>>) std::ranges::for_each(x->op.name, take);
    if constexpr (std::is_same_v<T, std::shared_ptr<const ClosedScan>>) {
      take(x->turns, x->reverse);
      for (NodeId id = 0; id < x->body.size(); ++id) take(hash_of(x->body[id]));
    }
    if constexpr (std::is_same_v<T, Contraction>) {
      take(x.result, x.precision, x.layout.groups);
      for (const ConvAxis& axis : {x.layout.depth, x.layout.height, x.layout.width})
        take(axis.kernel, axis.stride, axis.padding, axis.dilation);
    }
  };
  std::visit(visit, node.attribute);
  return hash;
}

NodeId Graph::add(Node node) {
  if (size() % chunk_size == 0) chunks_.emplace_back().reserve(chunk_size);
  chunks_.back().push_back(std::move(node));
  return size() - 1;
}

std::vector<bool> Graph::live() const {
  std::vector<bool> found(size());
  for (const Output& output : outputs) found[output.node] = true;
  for (NodeId id = size() - 1; id >= 0; --id) {
    if (!found[id]) continue;
    for (const NodeId input : (*this)[id].inputs) found[input] = true;
  }
  return found;
}

std::optional<NodeId> Graph::decomposition(NodeId id) const {
  const bool is_later = (*this)[id].op == Op::result;
  const Node& node = (*this)[is_later ? (*this)[id].inputs[0] : id];
  if (node.op != Op::composite) return std::nullopt;
  const std::size_t place = node.as<Composite>().operands + (is_later ? (*this)[id].as<Position>().index : 0);
  return place < node.inputs.size() ? std::optional(node.inputs[place]) : std::nullopt;
}

double Graph::flops(const Node& node) const {
  if (node.op == Op::contract) return node.as<Contraction>().flops();
  if (const auto* scan = std::get_if<std::shared_ptr<const ClosedScan>>(&node.attribute)) {
    const Graph& body = (*scan)->body;
    double each = 0;
    for (NodeId id = 0; id < body.size(); ++id) each += body.flops(body[id]);
    return each * static_cast<double>((*scan)->turns);
  }
  if (node.op != Op::matmul) return 0;
  return 2.0 * static_cast<double>(node.shape.size()) *
         static_cast<double>((*this)[node.inputs[0]].shape[-1]);
}

}  // namespace lamina::detail
