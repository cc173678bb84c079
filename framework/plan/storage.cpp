// Decides which values go to memory. One is stored if computing it again would take longer than writing it,
// reading it back and, unless it can share another kernel's, a launch.

#include <algorithm>

#include "framework/plan/cone.hpp"

namespace lamina::detail {
namespace {

/// Instructions for one element past which an expression is cut, to bound compile times.
constexpr std::int64_t longest_expression = 500;
/// Instructions that cost about as much as writing an element and reading it back.
constexpr std::int64_t round_trip_instructions = 40;

/// How the rest of the graph needs a node.
struct Demand {
  int users = 0;
  NodeId last_user = none;
  /// The elements of the largest broadcast of it, each of which would compute it again.
  std::int64_t broadcast_size = 0;
  /// The most elements of it that one element of a fold adds up.
  std::int64_t fold_terms = 0;
  /// Whether it, any of its users, and any user of such a broadcast must wait for a call.
  bool follows_call = false;
  bool user_follows_call = false;
  bool broadcast_follows_call = false;
};

std::vector<Demand> find_demands(const Graph& graph, const std::vector<bool>& live) {
  std::vector<Demand> demands(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    demands[id].follows_call = graph[id].op == Op::call;
    for (const NodeId input : graph[id].inputs) demands[id].follows_call |= demands[input].follows_call;
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    const Node& user = graph[id];
    const Demand& own = demands[id];
    for (auto input = user.inputs.begin(); input != user.inputs.end(); ++input) {
      if (user.op == Op::elementwise && std::find(user.inputs.begin(), input, *input) != input) continue;
      Demand& demand = demands[*input];
      ++demand.users;
      demand.last_user = std::max(demand.last_user, id);
      demand.user_follows_call |= own.follows_call;
      if (user.op == Op::fold) demand.fold_terms = std::max(demand.fold_terms, fan_in(graph, user));
      if (user.op == Op::broadcast || (user.op == Op::gather && user.inputs[1] == *input)) {
        demand.broadcast_size = std::max(demand.broadcast_size, user.shape.size());
        demand.broadcast_follows_call |= user.op == Op::broadcast && own.user_follows_call;
      } else if (user.is_view() || user.is(Fn::cast)) {
        demand.broadcast_size = std::max(demand.broadcast_size, own.broadcast_size);
        demand.broadcast_follows_call |= own.broadcast_follows_call;
      }
    }
  }
  return demands;
}

/// Of computing one element of a node from stored ones.
struct Work {
  std::int64_t arithmetic = 0;
  std::int64_t loads = 0;
  double bytes = 0;
  /// Whether the kernel that produces one of those could compute it too.
  bool has_producer = false;

  std::int64_t length() const { return arithmetic + loads; }
};

class StorageChooser {
 public:
  StorageChooser(const Lowered& lowered, const Target::Costs& costs)
      : lowered_(lowered),
        graph_(lowered.graph),
        costs_(costs),
        live_(graph_.live()),
        demands_(find_demands(graph_, live_)),
        cones_(graph_.size()),
        storage_{std::vector<bool>(graph_.size()), std::vector<bool>(graph_.size()),
                 std::vector<std::vector<Storage::Read>>(graph_.size()),
                 std::vector<std::int64_t>(graph_.size())} {}

  Storage run(bool plain) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!live_[id]) continue;
      const Node& node = graph_[id];
      if (node.op == Op::reduce) storage_.looped[id] = plain || needs_loop(id);
      Cone cone = cone_of(graph_, id, cones_, storage_.looped[id]);
      const Work work = work_of(id, cone);
      // A call's result must be stored in some form, and its epilogue computes the smallest for nothing.
      if (lowered_.epilogue(id) != nullptr && !plain) storage_.stored[smallest_successor(id)] = true;
      if (must_store(id) || (plain ? !node.is_view() && !node.inputs.empty() : pays_to_store(id, work, cone)))
        storage_.stored[id] = true;

      for (const NodeId input : node.inputs) {
        if (demands_[input].last_user == id) cones_[input] = Cone();
      }
      if (!storage_.stored[id]) {
        cones_[id] = std::move(cone);
        continue;
      }
      storage_.arithmetic[id] = work.arithmetic;
      for (const Use& use : cone) {
        if (storage_.stored[use.node]) storage_.reads[id].push_back({use.node, use.aligned});
      }
    }
    return std::move(storage_);
  }

 private:
  bool must_store(NodeId id) const {
    return graph_[id].op == Op::call || storage_.looped[id] || lowered_.layouts.contains(id) ||
           lowered_.parts.contains(id) || lowered_.is_assembled(id);
  }

  bool needs_loop(NodeId reduction) const {
    return fan_in(graph_, graph_[reduction]) > costs_.unroll ||
           work_of(reduction, cone_of(graph_, reduction, cones_, false)).length() > 2 * longest_expression;
  }

  std::int64_t own_arithmetic(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::elementwise) return info(node.as<Fn>()).cost;
    if (node.op == Op::fold) return (fan_in(graph_, node) - 1) * costs_.fold_instructions;
    return node.op == Op::gather ? 8 : storage_.looped[id] ? 0 : fan_in(graph_, node) - 1;
  }

  Work work_of(NodeId id, const Cone& cone) const {
    Work work{.arithmetic = own_arithmetic(id)};
    const auto size = static_cast<double>(graph_[id].shape.size());
    for (const Use& use : cone) {
      const Node& used = graph_[use.node];
      if (!storage_.stored[use.node]) {
        work.arithmetic += use.copies * own_arithmetic(use.node);
        continue;
      }
      work.loads += use.copies;
      // The cache serves an element that is read again.
      work.bytes += std::min(static_cast<double>(used.bytes()) / size,
                             static_cast<double>(use.copies * size_of(used.dtype)));
      const bool is_opaque = used.op == Op::call && lowered_.epilogue(use.node) == nullptr;
      work.has_producer |= use.aligned && !used.inputs.empty() && !is_opaque;
    }
    return work;
  }

  /// The smallest tensor along the chain of element-wise ops that alone use `id`.
  NodeId smallest_successor(NodeId id) const {
    NodeId best = id;
    while (demands_[id].users == 1 && !lowered_.layouts.contains(id)) {
      id = demands_[id].last_user;
      if (graph_[id].op != Op::elementwise && graph_[id].op != Op::reshape) break;
      if (graph_[id].op == Op::elementwise && graph_[id].bytes() <= graph_[best].bytes()) best = id;
    }
    return best;
  }

  bool pays_to_store(NodeId id, const Work& work, const Cone& cone) const {
    const Node& node = graph_[id];
    const Demand& demand = demands_[id];
    if (node.op == Op::broadcast || node.op == Op::unfold || node.inputs.empty()) return false;
    if (work.length() > longest_expression || std::ssize(cone) > longest_expression) return true;
    if (work.arithmetic == 0) return false;
    if (work.length() * demand.fold_terms > 2 * longest_expression) return true;
    // The choice then falls to that user, which is no larger.
    const Node& user = graph_[demand.last_user];
    if (demand.users == 1 && (user.is(Fn::cast) || user.op == Op::reshape) && user.bytes() <= node.bytes())
      return false;

    // A kernel is bound by its memory or by its arithmetic, so the larger saving counts. A broadcast finds
    // its inputs in the cache.
    const auto size = static_cast<double>(node.shape.size());
    const auto as_bytes = [&](std::int64_t instructions) {
      return static_cast<double>(instructions) / static_cast<double>(costs_.instructions_per_byte);
    };
    const double for_second_user =
        size * std::max(work.bytes - 2.0 * static_cast<double>(size_of(node.dtype)),
                        as_bytes(work.arithmetic - round_trip_instructions));
    const double saved = std::max(demand.users > 1 ? for_second_user : 0,
                                  static_cast<double>(demand.broadcast_size) * as_bytes(work.arithmetic));
    return saved > added_launches(demand, work) * static_cast<double>(costs_.launch_bytes);
  }

  /// What storing a node is expected to add.
  static double added_launches(const Demand& demand, const Work& work) {
    // What is ready before the first call shares the step's first launch.
    if (work.has_producer || (!demand.follows_call && demand.broadcast_follows_call)) return 0;
    // One of several users can mostly take it along.
    return demand.users > 1 && demand.broadcast_size == 0 ? 1.0 / 16 : 1;
  }

  const Lowered& lowered_;
  const Graph& graph_;
  Target::Costs costs_;
  std::vector<bool> live_;
  std::vector<Demand> demands_;
  /// Empty for a stored node, and once a node's last user has been seen.
  std::vector<Cone> cones_;
  Storage storage_;
};

}  // namespace

Storage choose_storage(const Lowered& lowered, const Target::Costs& costs, bool plain) {
  return StorageChooser(lowered, costs).run(plain);
}

}  // namespace lamina::detail
