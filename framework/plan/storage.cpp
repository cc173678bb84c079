// Decides which values are kept in memory and which are recomputed by each kernel that needs them.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/passes.hpp"
#include "framework/plan/rewriter.hpp"

namespace lamina::detail {
namespace {

/// Instructions for one element past which an expression is cut, to bound compile times.
constexpr std::int64_t longest_expression = 500;
/// Instructions that cost about as much as writing an element and reading it back.
constexpr std::int64_t round_trip = 40;

struct Use {
  /// Elements of it that one element needs.
  std::int64_t copies = 1;
  bool aligned = true;
  /// It was aligned with this node, which was then broadcast. Reducing that again realigns it.
  NodeId stretched_from = none;
  /// A hash of the views on the way to it. Equal routes need the same elements; others add to `copies`.
  long long route = 0;
};
/// Everything that computing a node touches, down to stored nodes.
using Cone = std::map<NodeId, Use>;

bool is_view(const Node& node) {
  return node.op == Op::reshape || node.op == Op::permute || node.op == Op::broadcast ||
         node.op == Op::unfold;
}
bool is_leaf(const Node& node) { return node.inputs.empty(); }

class Chooser {
 public:
  Chooser(const Lowered& lowered, const Target::Costs& costs)
      : lowered_(lowered),
        graph_(lowered.graph),
        costs_(costs),
        live_(live_nodes(graph_)),
        users_(graph_.size()),
        cones_(graph_.size()),
        late_(graph_.size()),
        spread_(graph_.size()) {
    storage_.stored.resize(graph_.size());
    storage_.looped.resize(graph_.size());
    storage_.reads.resize(graph_.size());
    storage_.arithmetic.resize(graph_.size());
  }

  Storage run(bool plain) {
    survey();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!live_[id]) continue;
      if (lowered_.layouts.contains(id) || node.op == Op::contract) storage_.stored[id] = true;
      if (plain) {
        storage_.looped[id] = node.op == Op::reduce;
        if (!is_view(node) && !is_leaf(node)) storage_.stored[id] = true;
      } else {
        decide(id);
      }
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (live_[id]) record_reads(id);
    }
    return std::move(storage_);
  }

 private:
  /// How a value is used by broadcasts, seen through views and casts.
  struct Spread {
    std::int64_t size = 0;
    /// Whether any of them is used after a contraction.
    bool late = false;
  };

  void survey() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!live_[id]) continue;
      late_[id] = graph_[id].op == Op::contract;
      for (const NodeId input : graph_[id].inputs) {
        if (users_[input].empty() || users_[input].back() != id) users_[input].push_back(id);
        if (late_[input]) late_[id] = true;
      }
    }
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      for (const NodeId user_id : users_[id]) {
        const Node& user = graph_[user_id];
        Spread seen;
        if (is_view(user) || user.is(Fn::cast)) seen = spread_[user_id];
        if (user.op == Op::broadcast || (user.op == Op::gather && user.inputs[1] == id)) {
          seen = {user.shape.size(),
                  user.op == Op::broadcast &&
                      std::ranges::any_of(users_[user_id], [&](NodeId next) { return late_[next]; })};
        }
        spread_[id] = {std::max(spread_[id].size, seen.size), spread_[id].late || seen.late};
      }
    }
  }

  /// How many elements of its input one element of `id` combines.
  std::int64_t fan_in(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op == Op::reduce && !storage_.looped[id])
      return graph_[node.inputs[0]].shape.size() / node.shape.size();
    if (node.op != Op::fold) return 1;
    const auto& window = node.as<Window>();
    return window.dilation == 1 ? divide_up(window.kernel, window.stride) : window.kernel;
  }

  Use through(NodeId id, NodeId used, Use use) const {
    const Node& node = graph_[id];
    if (node.op == Op::elementwise || node.op == Op::copy || storage_.looped[id]) return use;
    const bool realigned =
        node.op == Op::reduce && use.stretched_from != none && graph_[use.stretched_from].shape == node.shape;
    const bool shared = node.op == Op::reduce && graph_[used].shape.size() <= node.shape.size();
    return {shared ? use.copies : use.copies * fan_in(id),
            realigned || (use.aligned && node.op == Op::reshape),
            use.aligned && node.op == Op::broadcast ? node.inputs[0] : none, fn::mix(use.route, id)};
  }

  void find_cone(NodeId id) {
    Cone& cone = cones_[id] = {};
    const auto include = [&](NodeId used, const Use& direct, NodeId input) {
      Use use = through(id, used, direct);
      if (graph_[id].op == Op::concat) use.route = fn::mix(use.route, input);
      Use& known = cone.emplace(used, use).first->second;
      const bool same = known.route == use.route || (known.aligned && use.aligned);
      const std::int64_t copies = same ? std::max(known.copies, use.copies) : known.copies + use.copies;
      known = {graph_[used].shape.size() == 1 ? 1 : copies, known.aligned && use.aligned,
               known.stretched_from == use.stretched_from ? use.stretched_from : none,
               same ? known.route : fn::mix(known.route, use.route)};
    };
    for (const NodeId input : graph_[id].inputs) {
      include(input, {}, input);
      if (storage_.stored[input]) continue;
      for (const auto& [used, use] : cones_[input]) include(used, use, input);
    }
  }

  std::int64_t own_cost(NodeId id) const {
    return graph_[id].op == Op::elementwise ? info(graph_[id].as<Fn>()).cost
                                            : fan_in(id) - 1 + (graph_[id].op == Op::gather ? 8 : 0);
  }

  /// Of computing one element of a node.
  struct Expense {
    std::int64_t arithmetic = 0;
    std::int64_t loads = 0;
    double bytes = 0;
    /// Whether it could ride along in the kernel that produces one of its inputs.
    bool rides = false;
  };

  Expense expense(NodeId id) const {
    Expense total{.arithmetic = own_cost(id)};
    for (const auto& [used, use] : cones_[id]) {
      const Node& node = graph_[used];
      if (!storage_.stored[used]) {
        total.arithmetic += use.copies * own_cost(used);
        continue;
      }
      const double share =
          static_cast<double>(node.shape.size()) / static_cast<double>(graph_[id].shape.size());
      total.loads += use.copies;
      total.bytes +=
          std::min(share, static_cast<double>(use.copies)) * static_cast<double>(size_of(node.dtype));
      total.rides = total.rides || (use.aligned && !is_leaf(node) && node.op != Op::custom);
    }
    return total;
  }

  void decide(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::contract && lowered_.engines.at(id).fuses) storage_.stored[end_of_epilogue(id)] = true;
    find_cone(id);
    const Expense cost = expense(id);
    const bool too_long = cost.arithmetic + cost.loads > 2 * longest_expression;
    if (node.op == Op::reduce && (fan_in(id) > costs_.unroll || too_long)) {
      storage_.looped[id] = storage_.stored[id] = true;
    } else if (node.op == Op::fold && too_long && own_cost(node.inputs[0]) > 0) {
      storage_.stored[node.inputs[0]] = true;
      find_cone(id);
    }
    if (worth_storing(id, expense(id))) storage_.stored[id] = true;
  }

  /// A product must be stored in some form, so whatever is its only use comes free.
  NodeId end_of_epilogue(NodeId product) const {
    NodeId best = product;
    for (NodeId id = product; users_[id].size() == 1 && !lowered_.layouts.contains(id);) {
      id = users_[id][0];
      if (graph_[id].op != Op::elementwise && graph_[id].op != Op::reshape) break;
      if (graph_[id].op == Op::elementwise && graph_[id].bytes() <= graph_[best].bytes()) best = id;
    }
    return best;
  }

  bool worth_storing(NodeId id, const Expense& cost) const {
    const Node& node = graph_[id];
    if (node.op == Op::broadcast || node.op == Op::unfold || is_leaf(node)) return false;
    if (cost.arithmetic + cost.loads > longest_expression || std::ssize(cones_[id]) > longest_expression)
      return true;
    if (cost.arithmetic == 0) return false;
    const std::vector<NodeId>& users = users_[id];
    const Node& user = graph_[users.empty() ? id : users[0]];
    const bool passes_on =
        users.size() == 1 && (user.is(Fn::cast) || user.op == Op::reshape) && user.bytes() <= node.bytes();
    if (const Spread& spread = spread_[id]; spread.size > 0 && !passes_on) {
      // What is ready at the start of the step shares the first launch.
      if (cost.rides || (spread.late && !late_[id]) || spread.size * cost.arithmetic > costs_.spare_work)
        return true;
    }
    const bool heavy =
        cost.bytes > 2.0 * static_cast<double>(size_of(node.dtype)) || cost.arithmetic > round_trip;
    const bool matters = node.shape.size() * (cost.arithmetic + cost.loads) * 16 > costs_.spare_work;
    return users.size() > 1 && heavy && (matters || cost.rides);
  }

  void record_reads(NodeId id) {
    find_cone(id);
    if (!storage_.stored[id]) return;
    storage_.arithmetic[id] = expense(id).arithmetic;
    for (const auto& [used, use] : cones_[id]) {
      if (storage_.stored[used]) storage_.reads[id].push_back({used, use.aligned});
    }
  }

  const Lowered& lowered_;
  const Graph& graph_;
  Target::Costs costs_;
  std::vector<bool> live_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<Cone> cones_;
  /// Whether a node comes after a contraction.
  std::vector<bool> late_;
  std::vector<Spread> spread_;
  Storage storage_;
};

}  // namespace

Storage choose_storage(const Lowered& lowered, const Target::Costs& costs, bool plain) {
  return Chooser(lowered, costs).run(plain);
}

}  // namespace lamina::detail
