#include "framework/graph/trace.hpp"

#include <atomic>

#include <lamina/graph/invoke.hpp>
#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

thread_local Trace* innermost = nullptr;
std::atomic<std::uint64_t> traces_begun = 0;

}  // namespace

Trace::Trace() : outer_(std::exchange(innermost, this)), serial_(++traces_begun) {}
Trace::~Trace() { innermost = outer_; }

Trace& Trace::current() {
  if (innermost == nullptr) {
    fail("a Value exists only while its step is traced; use it inside the function given to Step");
  }
  return *innermost;
}

bool Trace::active() { return innermost != nullptr; }

Value Trace::add(Node node, const std::vector<Value>& inputs) {
  if (node.shape.size() == 0) fail("a step can't hold an empty tensor, but one has shape {}", node.shape);
  for (const Value input : inputs) node.inputs.push_back(id(input));
  node.origin = origin_;
  return value(graph_.add(std::move(node)));
}

NodeId Trace::id(Value value) const {
  if (value.trace_ == 0) fail("this Value was never given a value");
  if (value.trace_ != serial_)
    fail("this Value belongs to another trace; pass it on as a result or in a Variable");
  return value.node_;
}

Value Trace::value(NodeId id) const {
  Value value;
  value.trace_ = serial_;
  value.node_ = id;
  return value;
}

void Trace::replace(Value old, Value earlier) {
  Node& node = graph_[id(old)];
  node = {Op::elementwise, node.dtype, node.shape, {id(earlier)}, Fn::cast};
}

int Trace::position_of(const Variable& variable) {
  const auto [entry, is_new] = positions_.emplace(&VariableState::of(variable), positions_.size());
  if (is_new) {
    graph_.variables.push_back(variable);
    histories_.emplace_back();
  }
  return entry->second;
}

Value Trace::initial(int position) {
  std::optional<Value>& initial = histories_[position].initial;
  if (!initial) {
    const VariableState& state = VariableState::of(graph_.variables[position]);
    initial = add({.op = Op::variable,
                   .dtype = state.tensor.dtype(),
                   .shape = state.tensor.shape(),
                   .attribute = Position{position},
                   .weak = state.weak});
    histories_[position].versions.push_back(*initial);
  }
  return *initial;
}

void Trace::touch(int position) {
  for (Frame& frame : frames_) {
    if (frame.variables.contains(position)) continue;
    History& history = histories_[position];
    const Value before = history.assigned ? *history.assigned : initial(position);
    const Node& like = graph_[id(before)];
    const auto pass_on = [](Value g, Value, int) { return g; };
    const Value state = add({Op::turn, like.dtype, like.shape, {}, {}, pass_on, like.weak}, {before});
    frame.variables[position] = {state, std::exchange(history.assigned, state), history.versions.size()};
  }
}

Trace::Effects Trace::apart(const std::function<void()>& body) {
  frames_.push_back({{}, std::exchange(fault_, {})});
  try {
    body();
  } catch (...) {
    leave_frame();
    throw;
  }
  return leave_frame();
}

Trace::Effects Trace::leave_frame() {
  Effects effects{{}, std::exchange(fault_, frames_.back().fault_before)};
  for (const auto& [position, touched] : frames_.back().variables) {
    History& history = histories_[position];
    const Value last = std::exchange(history.assigned, touched.assigned_before).value_or(touched.state);
    history.versions.resize(touched.versions);
    Node& state = graph_[id(touched.state)];
    if (id(last) != id(touched.state)) {
      effects.assignments.push_back(
          {graph_.variables[position], value(state.inputs[0]), touched.state, last});
    } else {
      state.op = Op::elementwise;
      state.attribute = Fn::cast;
    }
  }
  frames_.pop_back();
  return effects;
}

void Trace::add_fault(Value fault) { fault_ = fault_ ? maximum(*fault_, fault) : fault; }

Value Trace::read(const Variable& variable) {
  const int position = position_of(variable);
  touch(position);
  const std::optional<Value> assigned = histories_[position].assigned;
  return assigned ? *assigned : initial(position);
}

void Trace::assign(const Variable& variable, Value value) {
  const VariableState& state = VariableState::of(variable);
  if (value.shape() != variable.shape()) {
    fail("assign: the variable has shape {}, but the value has {}", variable.shape(), value.shape());
  }
  if (state.is_rate) refuse(!(value >= 0), "an optimizer was assigned a rate that is negative or NaN");
  const Value version = detach(cast(value, variable.dtype()));
  graph_[id(version)].weak = state.weak;
  touch(position_of(variable));
  History& history = histories_[position_of(variable)];
  history.versions.push_back(version);
  history.assigned = version;
}

std::vector<Value> Trace::versions(const Variable& variable) const {
  const auto entry = positions_.find(&VariableState::of(variable));
  if (entry == positions_.end() || entry->first->frozen) return {};
  return histories_[entry->second].versions;
}

void Trace::discard_assignments() {
  for (History& history : histories_) history.assigned.reset();
}

void Trace::check_indices(Value indices, std::int64_t limit, const std::string& what) {
  if (is_real(indices.dtype()))
    fail("each {} must be an integer, not {} (a model takes integers through input<int>)", what,
         indices.dtype());
  constexpr std::int64_t half = std::int64_t{1} << 31;
  const Value index = reshape(cast(indices, DType::i64), {-1});
  const Value report = minimum(maximum(index, -half), half - 1) + FaultWord::index_bias;
  add_check(where(index < 0 || index >= limit, report, 0), what, limit);
}

void Trace::refuse(Value bad, const std::string& complaint) {
  add_check(reshape(cast(bad, DType::i64), {-1}), complaint, 0);
}

void Trace::add_check(Value reports, const std::string& what, std::int64_t limit) {
  const Value worst = amax(reports, 0);
  add_fault(where(worst > 0, worst + FaultWord::code(std::ssize(graph_.checks)), 0));
  const std::string& layer = graph_.origins[origin_].layer;
  graph_.checks.push_back({layer.empty() || layer == "loss" ? layer : "layer " + layer, what, limit});
}

Graph Trace::finish(const std::vector<Value>& results) {
  for (int index = 0; index < std::ssize(results); ++index) {
    graph_.outputs.push_back({Output::Kind::result, id(results[index]), index});
  }
  if (fault_) graph_.outputs.push_back({Output::Kind::fault, id(*fault_)});
  for (int position = 0; position < std::ssize(histories_); ++position) {
    std::optional<Value> next = histories_[position].assigned;
    if (!next) continue;
    origin_ = graph_[id(*next)].origin;
    const DType dtype = next->dtype();
    if (fault_) next = undone_unless(*fault_ == 0, cast(*next, dtype), cast(initial(position), dtype));
    graph_.outputs.push_back({Output::Kind::assignment, id(*next), position});
  }
  return std::move(graph_);
}

int Trace::enter(const Site& site) {
  const auto [entry, is_new] = origins_.try_emplace(site, graph_.origins.size());
  if (is_new) graph_.origins.push_back(site);
  return std::exchange(origin_, entry->second);
}

Value composite(const Composite::Name& name, std::vector<Value> operands,
                const std::vector<Value>& decomposition, Backward backward) {
  const auto count = static_cast<int>(operands.size());
  if (!backward) backward = [=](Value g, Value, int which) { return which == count ? g : Value(); };
  operands.insert(operands.end(), decomposition.begin(), decomposition.end());
  const Value first = decomposition[0];
  return Trace::current().add(
      {Op::composite, first.dtype(), first.shape(), {}, Composite{name, count}, backward}, operands);
}

Value later_result(Value composite, int which) {
  Trace& trace = Trace::current();
  const Node& node = node_of(composite);
  const Value equal = trace.value(node.inputs[node.as<Composite>().operands + which]);
  const auto backward = [](Value g, Value, int input) { return input == 1 ? g : Value(); };
  return trace.add({Op::result, equal.dtype(), equal.shape(), {}, Position{which}, backward},
                   {composite, equal});
}

void check_arity(std::size_t expected, std::size_t given) {
  if (expected != given) fail("the function takes {} values, but was given {}", expected, given);
}

}  // namespace detail

using detail::Op;
using detail::Trace;

Value::Value(const Variable& variable) : Value(Trace::current().read(variable)) {}
Shape Value::shape() const { return detail::node_of(*this).shape; }
DType Value::dtype() const { return detail::node_of(*this).dtype; }

Value Value::real(double number) {
  return Trace::current().add({.op = Op::constant,
                               .dtype = DType::f64,
                               .shape = {},
                               .attribute = detail::Number{.real = number},
                               .weak = true});
}

Value Value::integer(std::int64_t number) {
  return Trace::current().add({.op = Op::constant,
                               .dtype = DType::i64,
                               .shape = {},
                               .attribute = detail::Number{.integer = number},
                               .weak = true});
}

}  // namespace lamina
