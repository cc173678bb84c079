// Turns what the user hands in into subjects, and checks them.

#include <lamina/training/gradient_check.hpp>

#include <algorithm>
#include <limits>
#include <memory>

#include <lamina/graph/ops.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/layer_tree.hpp"
#include "framework/graph/trace.hpp"
#include "framework/training/check/comparisons.hpp"

namespace lamina::detail {
namespace {

using SubjectMaker = std::function<Subject(Precision, Device)>;

void check_options(const GradientOptions& options) {
  if (options.batch < 1 || options.samples < 1) {
    fail("check_gradients: the batch and the samples must be positive, but are {} and {}", options.batch,
         options.samples);
  }
  const bool step_fits = options.step >= 1e-10 && options.step <= 0.1;
  if (!step_fits) fail("check_gradients: the step must be from 1e-10 to 0.1, not {}", options.step);
  const bool tolerance_fits = options.tolerance > 0 && options.tolerance < 1;
  if (!tolerance_fits)
    fail("check_gradients: the tolerance must be between 0 and 1, not {}", options.tolerance);
}

GradientReport check(const SubjectMaker& make, const GradientOptions& options) {
  check_options(options);
  const Device device = options.device ? *options.device : Device::best();
  Subject exact = make(Precision::f64, device);
  const std::vector<double> start = exact.point();
  GradientReport report{compare_with_differences(exact, start, options)};
  if (options.precision != Precision::f64 && report.passed()) {
    Subject fast = make(options.precision, device);
    const std::vector<GradientEntry> more = compare_with_double(fast, exact, start, options);
    report.entries.insert(report.entries.end(), more.begin(), more.end());
  }
  return report;
}

/// A variable for each of `tensors`, the real ones in the type of `precision`'s weights.
std::vector<Variable> variables_of(const std::vector<Tensor>& tensors, Precision precision, Device device) {
  std::vector<Variable> variables;
  variables.reserve(tensors.size());
  for (const Tensor& tensor : tensors)
    variables.emplace_back(
        tensor.to(is_real(tensor.dtype()) ? weight_type(precision) : tensor.dtype()).to(device));
  return variables;
}

std::vector<NamedVariable> real_inputs(const std::vector<Variable>& inputs) {
  std::vector<NamedVariable> named;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_real(inputs[i].dtype())) named.push_back({numbered("input", i, inputs.size()), inputs[i]});
  }
  return named;
}

std::vector<Tensor> random_inputs(const Model& model, std::int64_t batch, std::uint64_t seed) {
  std::vector<Tensor> tensors;
  for (const Input& input : model.inputs()) {
    const Shape shape = input.shape.inserted(0, batch);
    // Zero is the only index that is sure to be in range.
    tensors.push_back(input.indices
                          ? Tensor::full(shape, 0, DType::i32)
                          : lamina::uniform(-1, 1)(shape, key_for(seed, Draw::inputs, tensors.size())));
  }
  return tensors;
}

/// Initial values hide faults: a gain of 1 a missing factor, and a gain of 0 all that comes before it.
void scatter_parameters(const Model& model, std::uint64_t seed) {
  std::int64_t number = 0;
  for (const auto& [path, variable] : model.parameters()) {
    const std::int64_t key = key_for(seed, Draw::parameters, number++);
    variable.set(Tensor(variable.shape(), scattered(variable.to_vector<double>(), 0.25, key)));
  }
}

}  // namespace

GradientReport check_model(const ModelMaker& make, const Loss& loss, const std::optional<Tensor>& target,
                           const GradientOptions& options) {
  if (target && !loss) fail("check_gradients: the loss is empty");
  const std::int64_t batch = target && target->shape().rank() > 0 ? target->shape()[0] : options.batch;
  const auto subject_in = [&](Precision precision, Device device) {
    // One seed gives the models of all precisions the same dropout masks.
    const auto model =
        std::make_shared<Model>(make({.device = device, .precision = precision, .seed = options.seed}));
    scatter_parameters(*model, options.seed);
    const std::vector<Variable> inputs =
        variables_of(random_inputs(*model, batch, options.seed), precision, device);
    const std::vector<Variable> targets =
        variables_of(target ? std::vector{*target} : std::vector<Tensor>{}, precision, device);
    std::vector<NamedVariable> checked = real_inputs(inputs);
    std::ranges::copy(model->parameters(), std::back_inserter(checked));

    const auto outputs = [=, mode = options.mode] {
      std::vector<Value> values = model->outputs({inputs.begin(), inputs.end()}, mode);
      if (targets.empty()) return values;
      if (values.size() != 1) fail("check_gradients: a loss takes one output, not {}", values.size());
      return std::vector{loss(values[0], targets[0])};
    };
    return Subject(outputs, checked, device, options.seed);
  };
  return check(subject_in, options);
}

GradientReport check_function(const ValueFunction& function, const std::vector<Tensor>& arguments,
                              const GradientOptions& options) {
  const auto subject_in = [&](Precision precision, Device device) {
    const std::vector<Variable> inputs = variables_of(arguments, precision, device);
    const auto outputs = [=] {
      Trace& trace = Trace::current();
      trace.precision = precision;
      return function({inputs.begin(), inputs.end()});
    };
    return Subject(outputs, real_inputs(inputs), device, options.seed);
  };
  return check(subject_in, options);
}

}  // namespace lamina::detail
