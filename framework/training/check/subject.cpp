#include "framework/training/check/subject.hpp"

#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/stencils.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/check/points.hpp"

namespace lamina::detail {
namespace {

void add_part(std::vector<Part>& parts, const std::string& name, const Shape& shape) {
  parts.push_back({name, shape, parts.empty() ? 0 : parts.back().end()});
}

void append(std::vector<double>& values, const Tensor& tensor) {
  const std::vector<double> more = tensor.to_vector<double>();
  values.insert(values.end(), more.begin(), more.end());
}

Value joined(std::vector<Value> values) {
  for (Value& value : values) value = reshape(cast(value, DType::f64), {-1});
  return values.size() == 1 ? values[0] : cat(values, 0);
}

/// A lone output keeps a weight of 1, so that the report shows a loss's own gradient.
Tensor output_weights(std::int64_t count, std::int64_t key) {
  std::vector<double> weights(count, 1);
  for (std::int64_t i = 0; i < count && count > 1; ++i) weights[i] = random_weight(key, i);
  return {Shape{count}, weights};
}

}  // namespace

std::vector<std::int64_t> Part::index_of(std::int64_t element) const {
  std::vector<std::int64_t> index(shape.rank());
  element -= begin;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return index;
}

std::string numbered(const std::string& name, std::size_t number, std::size_t count) {
  return count == 1 ? name : name + std::to_string(number);
}

Subject::Subject(Outputs outputs, const std::vector<NamedVariable>& checked, Device device,
                 std::uint64_t seed)
    : outputs_(std::move(outputs)),
      device_(device),
      backprop_([this] { return trace_backprop(); }, {.device = device, .distributed = false}) {
  for (const auto& [path, variable] : checked) {
    if (variable.shape().size() == 0) continue;
    variables_.push_back(variable);
    add_part(parts_, path, variable.shape());
  }
  if (parts_.empty()) fail("check_gradients: there is no real input and no parameter");

  const Trace trace;
  const std::vector<Value> values = outputs_();
  if (values.empty()) fail("check_gradients: the function returns nothing");
  if (trace.step.real.value_or(DType::f64) < variables_[0].dtype())
    fail("check_gradients: finite differences need doubles, but the function uses a model in {}",
         *trace.step.real);
  for (const Value value : values)
    add_part(output_parts_, numbered("output", output_parts_.size(), values.size()), value.shape());
  weights_.emplace(output_weights(output_parts_.back().end(), key_for(seed, Draw::weights)));
}

std::vector<double> Subject::point() const {
  std::vector<double> point;
  for (const Variable& variable : variables_) append(point, variable.tensor());
  return point;
}

Subject::Evaluation Subject::evaluate(const std::vector<double>& point) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    variables_[i].set(
        Tensor(part.shape, std::vector(point.begin() + part.begin, point.begin() + part.end())));
  }
  const Results results = backprop_();
  Evaluation evaluation;
  for (std::size_t i = 0; i < results.size(); ++i)
    append(i < parts_.size() ? evaluation.gradient : evaluation.output, results[i]);
  return evaluation;
}

Value Subject::output_at(Value point) {
  for (std::size_t i = 0; i < parts_.size(); ++i)
    variables_[i].assign(reshape(slice(point, 0, parts_[i].begin, parts_[i].end()), parts_[i].shape));
  return joined(trace_outputs());
}

Value Subject::weigh(Value output) const { return sum(output * *weights_); }

std::vector<Value> Subject::trace_outputs() {
  Trace::current().step.poisons_custom_outputs = true;
  std::vector<Value> values = outputs_();
  discard_assignments();
  return values;
}

std::vector<Value> Subject::trace_backprop() {
  const std::vector<Value> sources(variables_.begin(), variables_.end());
  const Value output = joined(trace_outputs());
  std::vector<Value> results = gradients(weigh(output), sources);
  results.push_back(output);
  return results;
}

}  // namespace lamina::detail
