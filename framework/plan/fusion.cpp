// Gathers stored nodes into kernels. A node joins the kernel that produces what it reads, or one that
// reads the same tensor, if both walk the same elements and no cycle results.

#include <algorithm>
#include <optional>
#include <set>

#include "framework/plan/passes.hpp"

namespace lamina::detail {
namespace {

/// The axes longer than 1, negated where `axes` reduces them.
Strides outline(const Shape& shape, unsigned axes = 0) {
  Strides sizes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) sizes.push_back((axes >> axis & 1U) != 0 ? -shape[axis] : shape[axis]);
  }
  return sizes;
}

/// An outline in which neighbours that are both reduced, or both kept, are one axis.
Strides merged(const Strides& outline) {
  Strides sizes;
  for (const std::int64_t size : outline) {
    if (sizes.empty() || (sizes.back() < 0) != (size < 0)) {
      sizes.push_back(size);
    } else {
      sizes[sizes.size() - 1] *= std::abs(size);
    }
  }
  return sizes;
}

/// The axes of `shape` that `reduced`, an outline of it, reduces.
unsigned reduced_axes(const Shape& shape, const Strides& reduced) {
  unsigned axes = 0;
  auto size = reduced.begin();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && *size++ < 0) axes |= 1U << axis;
  }
  return axes;
}

/// Of a tensor's readers, only the latest are offered to the next, so that planning stays linear.
constexpr std::size_t most_siblings = 16;

class Fuser {
 public:
  Fuser(const Lowered& lowered, const Storage& storage, bool plain)
      : lowered_(lowered),
        graph_(lowered.graph),
        storage_(storage),
        plain_(plain),
        group_of_(graph_.size(), none),
        readers_(graph_.size()) {
    fusion_.escapes.resize(graph_.size());
  }

  Fusion run() {
    std::set<NodeId> postponed;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Op op = graph_[id].op;
      if (!storage_.stored[id] || op == Op::argument || op == Op::variable) continue;
      for (const Storage::Read& read : storage_.reads[id]) {
        if (postponed.erase(read.node) > 0) place(read.node);
      }
      // A sum that would add loads waits until it is read: a kernel that makes them may come meanwhile.
      if (storage_.looped[id] && !plain_ && !find_host(id, true)) {
        postponed.insert(id);
      } else {
        place(id);
      }
    }
    for (const NodeId id : postponed) place(id);
    for (const Output& output : graph_.outputs) fusion_.escapes[output.node] = true;
    return std::move(fusion_);
  }

 private:
  int open(Group group) {
    fusion_.groups.push_back(std::move(group));
    return fusion_.precedence.add();
  }

  /// The elements that computing `id` walks.
  const Shape& domain(NodeId id) const {
    return graph_[storage_.looped[id] ? graph_[id].inputs[0] : id].shape;
  }
  Strides reduction_outline(NodeId id) const { return outline(domain(id), graph_[id].as<Reduction>().axes); }

  void place(NodeId id) {
    if (graph_[id].op == Op::result) {
      group_of_[id] = group_of_[graph_[id].inputs[0]];
      return fusion_.groups[group_of_[id]].members.push_back(id);
    }
    const bool is_given = graph_[id].op == Op::call || lowered_.is_assembled(id);
    std::optional<int> host = storage_.looped[id] && !plain_ ? find_host(id, true) : std::nullopt;
    if (!host && !is_given && !plain_) host = find_host(id, false);
    const int at = host ? *host : open({.domain = domain(id)});
    for (const Storage::Read& read : storage_.reads[id]) {
      std::vector<int>& readers = readers_[read.node];
      if (std::ranges::count(readers, at) == 0) readers.push_back(at);
      if (readers.size() > most_siblings) readers.erase(readers.begin());
      if (group_of_[read.node] == none || group_of_[read.node] == at) continue;
      fusion_.precedence.require(group_of_[read.node], at);
      fusion_.escapes[read.node] = true;
    }
    group_of_[id] = storage_.looped[id] ? add_reduction(id, at) : at;
    Group& group = fusion_.groups[group_of_[id]];
    if (is_given || storage_.looped[id]) group.given.push_back(id);
    group.members.push_back(id);
  }

  /// Returns the group that holds the result.
  int add_reduction(NodeId id, int at) {
    if (fusion_.groups[at].finish == none) {
      Shape kept = fusion_.groups[at].domain;
      const std::optional<NodeId> call = call_of(fusion_.groups[at]);
      const unsigned axes =
          call ? ~(1U << lowered_.epilogue(*call)->column_axis) : reduced_axes(kept, reduction_outline(id));
      for (int axis = 0; axis < kept.rank(); ++axis) {
        if ((axes >> axis & 1U) != 0) kept[axis] = 1;
      }
      const int finish = open({.domain = kept, .source = at});
      fusion_.precedence.require(at, finish);
      fusion_.groups[at].finish = finish;
      fusion_.groups[at].reduced_axes = axes;
    }
    fusion_.groups[at].reductions.push_back(id);
    return fusion_.groups[at].finish;
  }

  std::optional<int> find_host(NodeId id, bool without_new_loads) const {
    std::set<int, std::greater<>> producers;
    std::set<int, std::greater<>> siblings;
    for (const Storage::Read& read : storage_.reads[id]) {
      if (read.aligned && group_of_[read.node] != none) producers.insert(group_of_[read.node]);
      if (graph_[read.node].shape.size() < domain(id).size()) continue;
      for (const int reader : readers_[read.node]) {
        const Group& group = fusion_.groups[reader];
        if (!call_of(group) && outline(group.domain) == outline(domain(id))) siblings.insert(reader);
      }
    }
    const auto suits = [&](int group) {
      return accepts(fusion_.groups[group], id) && (!without_new_loads || has_operands(group, id));
    };
    for (const int group : producers) {
      if (suits(group) && can_wait(group, id)) return group;
    }
    for (const int group : siblings) {
      if (suits(group) && delays_nothing(group, id) && can_wait(group, id)) return group;
    }
    return std::nullopt;
  }

  /// The call or the assembled concatenation that the group stands for.
  static std::optional<NodeId> call_of(const Group& group) {
    return group.source == none && !group.given.empty() ? std::optional(group.given[0]) : std::nullopt;
  }

  bool accepts(const Group& group, NodeId id) const {
    if (std::ssize(group.members) + std::ssize(group.reductions) >= most_members) return false;
    if (const std::optional<NodeId> call = call_of(group)) {
      const Epilogue* epilogue = lowered_.epilogue(*call);
      if (epilogue == nullptr || storage_.arithmetic[id] > epilogue->most_arithmetic) return false;
      if (!storage_.looped[id]) return true;
      return epilogue->sum_parts > 0 && graph_[id].as<Reduction>().combine == Fn::add &&
             graph_[id].dtype == DType::f32 &&
             merged(reduction_outline(id)) == merged(outline(group.domain, ~(1U << epilogue->column_axis)));
    }
    if (!storage_.looped[id]) return true;
    if (group.source != none) return false;
    if (group.finish != none) return reduction_outline(id) == outline(group.domain, group.reduced_axes);
    return outline(group.domain) == outline(domain(id));
  }

  /// Whether `group` computes or reads all the large tensors that `id` reads.
  bool has_operands(int group, NodeId id) const {
    return std::ranges::all_of(storage_.reads[id], [&](const Storage::Read& read) {
      return graph_[read.node].shape.size() < domain(id).size() || group_of_[read.node] == group ||
             std::ranges::count(readers_[read.node], group) > 0;
    });
  }

  /// Whether `group` already waits for all that `id` reads, but for what is ready at the start.
  bool delays_nothing(int group, NodeId id) const {
    return std::ranges::all_of(storage_.reads[id], [&](const Storage::Read& read) {
      const int producer = group_of_[read.node];
      return producer == none || fusion_.precedence.may_follow(group, producer) ||
             (!fusion_.precedence.needs(group).empty() && at_start(producer));
    });
  }
  bool at_start(int group) const {
    const int source = fusion_.groups[group].source;
    return fusion_.precedence.needs(source == none ? group : source).empty();
  }

  /// Whether all that `id` reads can be ready when the group runs.
  bool can_wait(int group, NodeId id) const {
    return std::ranges::all_of(storage_.reads[id], [&](const Storage::Read& read) {
      const int producer = group_of_[read.node];
      return producer == group ? read.aligned
                               : producer == none || !fusion_.precedence.may_follow(producer, group);
    });
  }

  const Lowered& lowered_;
  const Graph& graph_;
  const Storage& storage_;
  bool plain_;
  std::vector<int> group_of_;
  std::vector<std::vector<int>> readers_;
  Fusion fusion_;
};

}  // namespace

Fusion fuse(const Lowered& lowered, const Storage& storage, bool plain) {
  return Fuser(lowered, storage, plain).run();
}

}  // namespace lamina::detail
