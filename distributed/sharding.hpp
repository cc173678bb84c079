#pragma once

// Along which axes each op can be divided among the ranks, and what each then needs of its inputs.

#include <optional>
#include <vector>

#include "framework/core/ranks.hpp"
#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// Where a tensor's samples lie: `axis` runs through `outer` times `samples` times some inner size.
struct Sharding {
  int axis;
  std::int64_t outer;
  std::int64_t samples;
  auto operator<=>(const Sharding&) const = default;
};

/// The sharding of a tensor with its batch in front. A single sample has none.
std::optional<Sharding> batch_sharding(const Shape& shape, const Ranks& ranks);
/// The samples that this rank computes. A step holds no empty tensor, so a rank without any has a stand-in,
/// on which nothing depends.
Shard computed_shard(const Sharding& sharding, const Ranks& ranks);
Shape shape_of_part(Shape whole, const Sharding& sharding, const Ranks& ranks);

/// One way to divide a node. An input without a sharding is needed whole. Without a sharding of the result,
/// each rank gets a term of it, from the samples of `along`.
struct Split {
  Sharding along;
  std::optional<Sharding> result;
  std::vector<std::optional<Sharding>> inputs;
};
inline constexpr int the_result = -1;
/// The way in which `operand`, an input's number or `the_result`, has `sharding`, if there is one.
std::optional<Split> split_with(const Graph& graph, const Node& node, int operand, const Sharding& sharding);
/// The only way for `sum_by_rank` and `broadcast_by_rank`, and none for other nodes.
std::optional<Split> split_by_rank(const Graph& graph, const Node& node, const Ranks& ranks);

/// `node`, without inputs, as this rank runs it on inputs of these shapes.
Node node_of_part(const Node& node, const Split& split, const std::vector<Shape>& inputs, const Ranks& ranks);

}  // namespace lamina::detail
