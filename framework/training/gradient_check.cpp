#include <lamina/training/gradient_check.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>
#include <span>

#include <lamina/graph/ops.hpp>
#include <lamina/plan/step.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"

namespace lamina {
namespace {

/// Traces the numbers whose sum is differentiated.
using Terms = std::function<Value()>;

Tensor random_doubles(const Shape& shape, double low, double high, std::uint64_t seed, Device device) {
  return uniform(low, high)(shape, seed).to(DType::f64).to(device);
}

/// Forgets what the model assigned, so that every evaluation sees the same masks and running statistics.
Value without_effects(const Terms& terms) {
  const Value result = terms();
  detail::discard_assignments();
  return result;
}

/// The gradient for each of `checked`, then the sum of the terms' magnitudes.
Results backprop(const Terms& terms, const std::vector<NamedVariable>& checked, Device device) {
  const auto trace = [&] {
    std::vector<Value> values;
    values.reserve(checked.size());
    for (const NamedVariable& each : checked) values.emplace_back(each.variable);
    const Value result = without_effects(terms);
    std::vector<Value> outputs = gradients(sum(result), values);
    outputs.push_back(sum(abs(result)));
    return outputs;
  };
  return Step(trace, {.device = device})();
}

/// The slopes along all elements of `checked`, end to end. A cursor on the device names the element that
/// moves, so one compiled step serves them all.
std::vector<double> central_differences(const Terms& terms, const std::vector<NamedVariable>& checked,
                                        double distance, Device device) {
  std::int64_t count = 0;
  for (const NamedVariable& each : checked) count += each.variable.shape().size();
  const Variable cursor(Tensor::full({}, 0, DType::i64, device));
  const Variable slopes(Tensor::full({count}, 0, DType::f64, device));

  const auto moved_by = [&](double shift) {
    std::int64_t first = 0;
    for (const auto& [path, variable] : checked) {
      const Shape shape = variable.shape();
      const Value chosen = reshape(arange(shape.size(), DType::i64), shape) + first == cursor;
      variable.assign(where(chosen, variable + shift, variable));
      first += shape.size();
    }
    return without_effects(terms);
  };
  const auto trace = [&] {
    const Value ahead = moved_by(distance);
    const Value behind = moved_by(-distance);
    // Subtracting before summing cancels the terms that didn't move exactly.
    const Value slope = sum(ahead - behind) / (2 * distance);
    slopes.assign(where(arange(count, DType::i64) == cursor, slope, slopes));
    cursor.assign(cursor + 1);
  };
  Step(trace, {.device = device}).repeat(count);
  return slopes.to_vector<double>();
}

/// The element whose difference most exceeds what is allowed for it.
GradientEntry worst_element(const std::string& name, const Tensor& gradient, std::span<const double> numeric,
                            double tolerance, double noise) {
  const std::vector<double> exact = gradient.to_vector<double>();
  std::vector<double> excess(exact.size());
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double difference = std::abs(exact[i] - numeric[i]);
    const double allowed = tolerance * std::max(std::abs(exact[i]), std::abs(numeric[i])) + noise;
    excess[i] = difference == 0 ? 0 : difference / allowed;
    if (std::isnan(excess[i])) excess[i] = std::numeric_limits<double>::infinity();
  }
  std::int64_t worst = std::ranges::max_element(excess) - excess.begin();
  GradientEntry entry{name, {}, exact[worst], numeric[worst], excess[worst] <= 1};
  for (int axis = gradient.shape().rank() - 1; axis >= 0; --axis) {
    entry.index.insert(entry.index.begin(), worst % gradient.shape()[axis]);
    worst /= gradient.shape()[axis];
  }
  return entry;
}

GradientReport compare(const Terms& terms, std::vector<NamedVariable> checked, const GradientOptions& options,
                       Device device) {
  std::erase_if(checked, [](const NamedVariable& each) { return each.variable.shape().size() == 0; });
  if (checked.empty()) detail::fail("check_gradients: the network has no real input and no parameter");
  const Results exact = backprop(terms, checked, device);
  const std::vector<double> numeric = central_differences(terms, checked, options.step, device);
  // Each term is off by some units of roundoff, which the division by the step magnifies.
  const double magnitude = exact[checked.size()].item();
  const double noise = 32 * std::numeric_limits<double>::epsilon() * magnitude / options.step;

  GradientReport report;
  std::span<const double> rest = numeric;
  for (std::size_t i = 0; i < checked.size(); ++i) {
    report.entries.push_back(worst_element(checked[i].path, exact[i], rest, options.tolerance, noise));
    rest = rest.subspan(exact[i].shape().size());
  }
  return report;
}

}  // namespace

GradientReport detail::check_model(const Model& model, const Loss& loss, const std::optional<Tensor>& target,
                                   const GradientOptions& options) {
  const std::int64_t batch = target && target->shape().rank() > 0 ? target->shape()[0] : options.batch;
  const bool valid = batch > 0 && options.step > 0 && options.tolerance > 0;
  if (!valid) fail("check_gradients: the batch, the step and the tolerance must be positive");
  const Device device = model.device();
  std::uint64_t seed = options.seed;

  // Initial values such as a gain of 1 would hide a missing factor. Scaling keeps their signs.
  std::vector<NamedVariable> checked = model.parameters();
  for (const auto& [path, variable] : checked) {
    const Tensor scaled = random_doubles(variable.shape(), 0.75, 1.25, ++seed, Device::cpu());
    const std::vector<double> initial = variable.to_vector<double>();
    double* factors = scaled.buffer<double>().data();
    std::transform(initial.begin(), initial.end(), factors, factors, std::multiplies());
    variable.set(scaled);
  }

  const Input in = model.inputs().front();
  const Shape shape = in.shape.inserted(0, batch);
  // Zero is the only index that is sure to be in range.
  const Variable x(in.indices ? Tensor::full(shape, 0, DType::i32, device)
                              : random_doubles(shape, -1, 1, ++seed, device));
  if (!in.indices) checked.insert(checked.begin(), {"input", x});

  std::optional<Variable> wanted;
  if (target) wanted.emplace(is_real(target->dtype()) ? target->to(DType::f64) : *target);
  const Terms terms = [&] {
    if (wanted) return loss(model(x, options.mode), *wanted);
    std::vector<Value> outputs;
    for (const Value output : model.outputs({x}, options.mode)) outputs.push_back(reshape(output, {-1}));
    const Value all = cat(outputs, 0);
    return all * Variable(random_doubles(all.shape(), -1, 1, seed + 1, device));
  };
  return compare(terms, checked, options, device);
}

bool GradientReport::passed() const { return std::ranges::all_of(entries, &GradientEntry::passed); }

std::ostream& operator<<(std::ostream& out, const GradientReport& report) {
  for (const GradientEntry& entry : report.entries) {
    out << fmt::format("{:<6} {}[{}]: backprop {:.10g}, finite difference {:.10g}\n",
                       entry.passed ? "ok" : "FAILED", entry.name, fmt::join(entry.index, ", "),
                       entry.backprop, entry.numeric);
  }
  return out;
}

}  // namespace lamina
