#include "framework/training/metrics/tally.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

Value hits_of(const Classification& compared) {
  const auto& [scores, target, axis, threshold, counted, denominator] = compared;
  if (!axis) return (scores > threshold) == (target > 0.5);
  const Value hits = argmax(scores, *axis) == (is_real(target.dtype()) ? argmax(target, *axis) : target);
  return counted ? hits && *counted : hits;
}

Value total_of(Value x) { return cast(sum(x), DType::f64); }

/// The sum over the batch of each sample's mean.
Value total_of_means(Value x, std::int64_t samples) {
  return total_of(x) / (static_cast<double>(x.shape().size()) / static_cast<double>(samples));
}

/// Whether `loss` takes `output` for an embedding, not for class scores along `axis`: it relates outputs or
/// targets to each other, or looks up something else by the target, and never picks among the classes by it.
bool is_metric_learning(Value loss, Value output, Value target, int axis) {
  constexpr int of_output = 1, of_target = 2, of_classes = 4;
  const Trace& trace = Trace::current();
  const std::int64_t classes = output.shape()[axis];
  std::vector<int> sources(trace.id(loss) + 1);
  bool relates = false;
  for (NodeId id = std::min(trace.id(output), trace.id(target)); id < std::ssize(sources); ++id) {
    const Node& node = trace.graph()[id];
    for (const NodeId input : node.inputs) sources[id] |= sources[input];
    if (node.op == Op::iota && node.shape[0] == classes) sources[id] = of_classes;
    if (id == trace.id(output)) sources[id] = of_output;
    if (id == trace.id(target)) sources[id] = of_target;
    if (node.op == Op::custom && sources[id] == (of_output | of_target)) return false;
    if (node.inputs.size() < 2 || id <= trace.id(output)) continue;
    const int first = sources[node.inputs[0]], second = sources[node.inputs[1]];
    const bool looks_up = node.op == Op::gather && (second & (of_output | of_target)) == of_target;
    if (((node.is(Fn::equal) || node.is(Fn::not_equal)) && sources[id] == (of_target | of_classes)) ||
        (looks_up && (first & of_output) != 0) ||
        (node.op == Op::scatter && first == of_target && node.shape[node.as<Scatter>().axis] == classes))
      return false;
    relates |= looks_up || (first == second && first != 0 && node.inputs[0] != node.inputs[1]);
  }
  return relates;
}

/// The classifying loss that was given `target` itself, else the first.
std::optional<Classification> classification_of(Value loss, Value output, Value target) {
  const Trace& trace = Trace::current();
  const std::vector<Classification>& noted = trace.step.classifications;
  for (const Classification& compared : noted) {
    if (trace.id(compared.target) == trace.id(target)) return compared;
  }
  if (!noted.empty()) return noted[0];
  if (is_real(target.dtype()) || output.shape().rank() < 2) return std::nullopt;
  for (const int axis : {1, -1}) {
    if (output.shape().erased(axis) == target.shape() && !is_metric_learning(loss, output, target, axis))
      return Classification{output, target, axis};
  }
  return std::nullopt;
}

}  // namespace

Tally::Counted Tally::add(const Model& model, Mode mode, const Loss& loss_of, std::vector<Value> fields) {
  if (!loss_of) fail("the loss is an empty function");
  if (fields.size() != model.inputs().size() + 1) {
    fail("the data set needs the model's {} input(s) and a target, but has {} field(s)",
         model.inputs().size(), fields.size());
  }
  const Value target = fields.back();
  fields.pop_back();
  const std::vector<Value> outputs = model.outputs(fields, mode);
  if (outputs.size() != 1) fail("a loss needs a model with one output, not {}", outputs.size());

  const Origin origin("loss");
  // A loss inside the model says nothing about the target.
  Trace::current().step.classifications.clear();
  Trace::current().step.losses_are_sums.reset();
  const Value loss = loss_of(outputs[0], target);
  if (loss.shape().size() != 1) fail("the loss must have one element, but its shape is {}", loss.shape());
  const Counted batch{outputs[0], target, loss, classification_of(loss, outputs[0], target)};
  count(batch);
  return batch;
}

void Tally::count(const Counted& batch) {
  const auto& [output, target, loss, compared] = batch;
  const std::int64_t samples = target.shape()[0];
  const std::optional<Value> denominator = compared ? compared->denominator : std::nullopt;
  loss_.add(cast(reshape(loss, {}), DType::f64) * denominator.value_or(samples), denominator);
  if (compared && compared->counted) {
    accuracy_.add(total_of(hits_of(*compared)), total_of(*compared->counted));
  } else if (compared) {
    accuracy_.add(total_of_means(hits_of(*compared), samples));
  } else if (is_real(output.dtype()) && output.shape() == target.shape()) {
    const Value error = output - cast(target, output.dtype());
    absolute_error_.add(total_of_means(abs(error), samples));
    squared_error_.add(total_of_means(error * error, samples));
  }
}

void Tally::reset() const {
  for (const Mean* mean : {&loss_, &accuracy_, &absolute_error_, &squared_error_}) {
    mean->total.set(0);
    mean->weight.set(0);
  }
}

Metrics Tally::metrics(std::int64_t samples) const {
  return {loss_.over(samples), accuracy_.over(samples), absolute_error_.over(samples),
          std::sqrt(squared_error_.over(samples))};
}

bool Tally::met_nan() const { return std::isnan(loss_.total.item()); }

std::vector<NamedVariable> Tally::state() const {
  std::vector<NamedVariable> state;
  const auto list = [&](const std::string& name, const Mean& mean) {
    state.push_back({name + ".total", mean.total});
    state.push_back({name + ".weight", mean.weight});
    state.push_back({name + ".divisor", mean.divisor});
  };
  list("loss", loss_);
  list("accuracy", accuracy_);
  list("absolute_error", absolute_error_);
  list("squared_error", squared_error_);
  return state;
}

void Tally::Mean::add(Value part, std::optional<Value> part_weight) const {
  total.assign(total + part);
  if (part_weight) weight.assign(weight + cast(*part_weight, DType::f64));
  divisor.tensor().copy_from(
      Tensor::full({}, part_weight ? by_weight : by_samples));  // once, as it is traced
}

double Tally::Mean::over(std::int64_t samples) const {
  const auto kind = static_cast<int>(divisor.item());
  if (kind == unmeasured) return NAN;
  return total.item() / (kind == by_weight ? weight.item() : static_cast<double>(samples));
}

}  // namespace lamina::detail
