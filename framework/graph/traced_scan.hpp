#pragma once

// A scan's body is traced into the step's own graph, so it can use any value from outside, and the gradients
// of its ops stay valid. The body is whatever depends on a carry or on an entry of an input; the rest is
// invariant.

#include <map>
#include <set>

#include "framework/graph/trace.hpp"

namespace lamina::detail {

/// Nodes of the graph that holds the scan, whose inputs are all the outer ones among these.
struct TracedScan {
  struct Carry {
    NodeId initial;
    NodeId next;
  };

  std::int64_t turns;
  bool reverse;
  std::optional<NodeId> count;
  std::optional<NodeId> stop = std::nullopt;
  /// By the node that holds the state during a turn.
  std::map<NodeId, Carry> carries = {};
  /// For a node that holds a turn's entry, the tensor of all entries.
  std::map<NodeId, NodeId> slices = {};
  std::set<NodeId> body = {};
  /// The scan whose gradient this is. It has the same turns, so its nodes can be used here.
  std::optional<NodeId> forward = std::nullopt;

  bool has(NodeId id) const { return body.contains(id) || carries.contains(id) || slices.contains(id); }
  bool is_dynamic() const { return count || stop; }
};

inline constexpr std::string_view escaped_value =
    "scan: a value from inside its body was used outside; return it among the outputs";

inline const TracedScan& scan_of(const Node& node) { return *node.as<std::shared_ptr<const TracedScan>>(); }

/// Makes a scan around a body that is traced while it lives.
class ScanBuilder {
 public:
  explicit ScanBuilder(TracedScan scan);

  /// A value in the body with the shape and the type of `like`, which `carry` must then define.
  static Value new_state(Value like);
  void carry(Value state, Value initial, Value next);
  /// A value in the body: the turn's entry of `all`.
  Value slice(Value all);
  /// Lets the finished scan stack `x`.
  void want(Value x) { wanted_.push_back(Trace::current().id(x)); }
  Value finish(std::optional<Value> stop = std::nullopt);

 private:
  /// Finds the body, and returns the invariants.
  std::set<NodeId> find_body();
  void hoist_products();

  TracedScan scan_;
  std::vector<NodeId> wanted_;
  /// No earlier node is in the body.
  NodeId first_;
  /// How many values each outfeed had before.
  std::vector<std::size_t> outfeeds_;
};

/// The values of `x` in all turns of `scan`, along a new first axis.
Value stacked(Value scan, Value x);
/// The value that a carry's `state` has after the last turn.
Value last_of(Value scan, Value state);
/// Throws if a value belongs to the body of a scan that has ended. Its gradient would pass for zero.
void refuse_escaped(const std::vector<Value>& values);
/// The scan that has `x`: the one whose gradient `scan` is, or an earlier one of that chain.
std::optional<Value> forward_owner(const TracedScan& scan, NodeId x);

}  // namespace lamina::detail
