#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "framework/core/ranks.hpp"
#include "framework/graph/graph.hpp"
#include "framework/graph/loss_notes.hpp"

namespace lamina::detail {

struct VariableState {
  Tensor tensor;
  bool weak = false;
  /// Set once a model or a compiled step relies on its address.
  bool placed = false;
  /// Optimizers leave it alone, and so does its layer. A step is traced anew when this changes.
  bool frozen = false;
  /// A data set or a streamed batch, which ranks never copy from each other.
  bool holds_samples = false;

  static VariableState& of(const Variable& variable);
  /// A variable over `tensor` itself, which stays on its device.
  static Variable adopt(const Tensor& tensor, bool weak = false);
  /// Moves it to `device` for good, or throws if it lives elsewhere.
  void place(Device device);
};

/// Values that a step hands to the host after each run, besides its results.
struct Outfeed {
  std::function<void(const std::vector<Tensor>&)> receive;
  std::vector<Value> values;
};

/// Work on the host that fills variables before each run of a step.
struct Infeed {
  /// Changes nothing if it throws.
  std::function<void()> provide;
  /// Undoes `provide` for a run that failed or doesn't count.
  std::function<void()> take_back;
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
  /// If `fault` isn't zero, the step reports it and assigns nothing.
  void guard(Value fault);
  Graph finish(const std::vector<Value>& results);

  /// Notes that the step uses a model on `model_device` whose weights are `weights`.
  void meet(Device model_device, DType weights);
  /// Ops belong to `origin` from now on. Returns what `set_origin` needs to restore the last one.
  int enter(const std::string& origin);
  void set_origin(int origin) { origin_ = origin; }
  int origin() const { return origin_; }

  std::optional<Device> device;
  /// The widest weight type among the step's models.
  std::optional<DType> real;
  /// That of the model being traced.
  Precision precision = Precision::f32;
  LossNotes loss;
  /// Custom ops added from now on start from an output of NaNs, so that an element that their kernel
  /// skips or adds to shows.
  bool poisons_custom_outputs = false;
  std::vector<Outfeed> outfeeds;
  std::vector<Infeed> infeeds;

  /// A value with its samples in front. If it is streamed, each rank may have read only its own.
  struct Batch {
    Value value;
    bool only_own_rows = false;
  };
  std::vector<Batch> batches;
  /// Those that could share the step, and whether it does something that they should.
  Ranks* ranks = nullptr;
  bool wants_ranks = false;

 private:
  struct History {
    std::vector<Value> versions;
    std::optional<Value> initial;
    std::optional<Value> assigned;
  };
  int position_of(const Variable& variable);
  Value initial(int position);

  Trace* outer_;
  std::uint64_t serial_;
  Graph graph_;
  int origin_ = 0;
  std::map<const VariableState*, int> positions_;
  std::deque<History> histories_;
  std::optional<Value> fault_;
};

inline const Node& node_of(Value value) {
  const Trace& trace = Trace::current();
  return trace.graph()[trace.id(value)];
}

/// Drops every assignment made so far in this trace, random counters included.
inline void discard_assignments() { Trace::current().discard_assignments(); }

}  // namespace lamina::detail
