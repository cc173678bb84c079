#include <lamina/graph/scan.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/graph/traced_scan.hpp"

namespace lamina {
namespace detail {
namespace {

Value moved_axis(Value x, int from, int to) {
  std::vector<int> order = first_numbers(x.shape().rank());
  order.erase(order.begin() + x.shape().position(from));
  order.insert(order.begin() + x.shape().position(to), x.shape().position(from));
  return permute(x, order);
}

std::int64_t count_turns(const std::vector<Value>& inputs, const ScanOptions& options) {
  if (inputs.empty() && !options.turns) fail("scan: without inputs it needs the option `turns`");
  const std::int64_t turns = options.turns ? *options.turns : inputs[0].shape()[options.axis];
  if (turns < 1 || turns > 1 << 30) fail("scan: there must be 1 to 2^30 turns, not {}", turns);
  for (const Value input : inputs) {
    if (input.shape()[options.axis] != turns)
      fail("scan: there are {} turns, but an input {} has another number along axis {}", turns, input.shape(),
           options.axis);
  }
  return turns;
}

std::optional<NodeId> checked_count(const std::optional<Value>& count, std::int64_t turns) {
  if (!count) return std::nullopt;
  if (count->shape().size() != 1)
    fail("scan: the count must be one number, but has shape {}", count->shape());
  Trace::current().check_indices(*count, turns + 1, "count of turns");
  return Trace::current().id(cast(clamp(reshape(cast(*count, DType::i64), {}), 0, turns), DType::i32));
}

/// A plain number is real even if it is whole, since a carry's type can't change.
Value typed(Value initial) {
  const Node& node = node_of(initial);
  const bool is_number = node.weak && node.op == Op::constant;
  return is_number ? cast(initial, Trace::current().precision == Precision::f64 ? DType::f64 : DType::f32)
                   : initial;
}

Value fitted(Value next, Value state, std::size_t which) {
  const bool changes_kind = is_real(next.dtype()) && !is_real(state.dtype());
  if (next.shape() != state.shape() || changes_kind ||
      (state.dtype() == DType::boolean && next.dtype() != DType::boolean))
    fail("scan: carry {} starts as {} {}, but a turn gives {} {}", which, state.dtype(), state.shape(),
         next.dtype(), next.shape());
  return cast(next, state.dtype());
}

}  // namespace
}  // namespace detail

Scanned scan(const std::function<Turn(const std::vector<Value>&, const std::vector<Value>&)>& body,
             const std::vector<Value>& carry, const std::vector<Value>& inputs, const ScanOptions& options) {
  using namespace detail;
  Trace& trace = Trace::current();
  if (!body) fail("scan: the body is an empty function");
  const std::int64_t turns = count_turns(inputs, options);
  ScanBuilder builder({turns, options.reverse, checked_count(options.count, turns)});
  std::vector<Value> initial, states, entries;
  for (const Value value : carry)
    states.push_back(ScanBuilder::new_state(initial.emplace_back(typed(value))));
  for (const Value input : inputs) entries.push_back(builder.slice(moved_axis(input, options.axis, 0)));

  const std::size_t infeeds = trace.step.infeeds.size();
  const std::vector<Classification> classifications = trace.step.classifications;
  Turn turn;
  const Trace::Effects effects = trace.apart([&] { turn = body(states, entries); });
  trace.step.classifications = classifications;
  if (trace.step.infeeds.size() > infeeds) fail("scan: the body can't take batches that are streamed");
  if (turn.carry.size() != carry.size())
    fail("scan: it carries {} value(s), but a turn gives {}", carry.size(), turn.carry.size());
  if (turn.stop && (turn.stop->shape().size() != 1 || turn.stop->dtype() != DType::boolean))
    fail("scan: `stop` must be one boolean, but is {} {}", turn.stop->dtype(), turn.stop->shape());

  for (std::size_t i = 0; i < carry.size(); ++i)
    builder.carry(states[i], initial[i], fitted(turn.carry[i], states[i], i));
  for (const auto& [variable, before, state, next] : effects.assignments) builder.carry(state, before, next);
  for (const Value output : turn.outputs) builder.want(output);
  if (effects.fault) builder.want(*effects.fault);
  const Value loop = builder.finish(turn.stop);

  for (const auto& [variable, before, state, next] : effects.assignments)
    variable.assign(last_of(loop, state));
  if (effects.fault) trace.add_fault(amax(stacked(loop, *effects.fault), 0));
  Scanned scanned;
  for (const Value state : states) scanned.carry.push_back(last_of(loop, state));
  for (const Value output : turn.outputs)
    scanned.outputs.push_back(moved_axis(stacked(loop, output), 0, options.axis));
  return scanned;
}

}  // namespace lamina
