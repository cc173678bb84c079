#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "framework/graph/graph.hpp"
#include "framework/graph/step_context.hpp"

namespace lamina::detail {

struct ModelState;

struct VariableState {
  Tensor tensor;
  bool weak = false;
  /// Set once a model or a compiled step relies on its address.
  bool placed = false;
  /// Optimizers leave it alone, and so does its layer. A step is traced anew when this changes.
  bool frozen = false;
  /// A data set or a streamed batch, which ranks never copy from each other.
  bool holds_samples = false;
  /// An optimizer's rate, which can't be negative.
  bool is_rate = false;
  /// Steps are also traced anew when this changes, as when an optimizer first gives it state.
  int revision = 0;
  /// The model that it is a parameter of.
  std::weak_ptr<const ModelState> model = {};

  static VariableState& of(const Variable& variable);
  /// A variable over `tensor` itself, which stays on its device.
  static Variable adopt(const Tensor& tensor, bool weak = false);
  /// Moves it to `device` for good, or throws if it lives elsewhere.
  void place(Device device);
};

/// For finding tied variables among many.
class VariableSet {
 public:
  /// Whether it is new.
  bool insert(const Variable& variable) { return states_.insert(&VariableState::of(variable)).second; }
  bool empty() const { return states_.empty(); }
  bool contains(const Variable& variable) const { return states_.contains(&VariableState::of(variable)); }

 private:
  std::set<const VariableState*> states_;
};

/// While alive, records the ops that this thread runs.
class Trace {
 public:
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Throws outside a step.
  static Trace& current();
  static bool active();

  Value add(Node node, const std::vector<Value>& inputs = {});
  static bool is_set(Value value) { return value.trace_ != 0; }
  NodeId id(Value value) const;
  Value value(NodeId id) const;
  const Graph& graph() const { return graph_; }
  /// The users of `old` get `earlier` instead, which has its shape and was made before it.
  void replace(Value old, Value earlier);

  Value read(const Variable& variable);
  void assign(const Variable& variable, Value value);
  /// The states of `variable` to train it by: all that have been read so far, or none if it is frozen.
  std::vector<Value> versions(const Variable& variable) const;
  void discard_assignments();
  /// Makes the step fail, and assign nothing, unless every index is at least 0 and below `limit`.
  void check_indices(Value indices, std::int64_t limit, const std::string& what);
  /// The same if any element of `bad` is true.
  void refuse(Value bad, const std::string& complaint);
  Graph finish(const std::vector<Value>& results);

  /// What a scan's body did besides computing.
  struct Effects {
    struct Assignment {
      Variable variable;
      Value initial, state, next;
    };
    std::vector<Assignment> assignments;
    std::optional<Value> fault;
  };
  /// Runs `body` as that of a scan. A variable that it assigns is left as it was, for the scan to carry.
  Effects apart(const std::function<void()>& body);
  void add_fault(Value fault);

  /// Ops belong to `site` from now on. Returns what `set_origin` needs to restore the last one.
  int enter(const Site& site);
  void set_origin(int origin) { origin_ = origin; }
  int origin() const { return origin_; }
  const Site& site() const { return graph_.origins[origin_]; }

  /// That of the model being traced.
  Precision precision = Precision::f32;
  StepContext step;

 private:
  struct History {
    std::vector<Value> versions;
    std::optional<Value> initial;
    std::optional<Value> assigned;
  };
  /// A body that is being traced.
  struct Frame {
    struct Touched {
      Value state;
      std::optional<Value> assigned_before;
      std::size_t versions;
    };
    std::map<int, Touched> variables;
    std::optional<Value> fault_before;
  };
  Effects leave_frame();
  /// Gives the variable a state in each frame that has none.
  void touch(int position);
  void add_check(Value reports, const std::string& what, std::int64_t limit);
  int position_of(const Variable& variable);
  Value initial(int position);

  Trace* outer_;
  std::uint64_t serial_;
  Graph graph_;
  int origin_ = 0;
  std::map<Site, int> origins_{{Site{}, 0}};
  std::unordered_map<const VariableState*, int> positions_;
  std::deque<History> histories_;
  std::optional<Value> fault_;
  std::vector<Frame> frames_;
};

inline const Node& node_of(Value value) {
  const Trace& trace = Trace::current();
  return trace.graph()[trace.id(value)];
}

/// Drops every assignment made so far in this trace, random counters included.
inline void discard_assignments() { Trace::current().discard_assignments(); }

}  // namespace lamina::detail
