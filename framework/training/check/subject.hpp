#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lamina/plan/step.hpp>
#include <lamina/training/model.hpp>

namespace lamina::detail {

/// One of several tensors whose elements lie end to end.
struct Part {
  std::string name;
  Shape shape;
  std::int64_t begin = 0;

  std::int64_t end() const { return begin + shape.size(); }
  std::vector<std::int64_t> index_of(std::int64_t element) const;
};

/// "input" if `count` is 1, else "input0", "input1" and so on.
std::string numbered(const std::string& name, std::size_t number, std::size_t count);

/// What a gradient check examines: a weighted sum of some outputs, as a function of one point that holds
/// the elements of all checked variables. Running it changes no state, so every run has the same dropout
/// masks and running statistics.
class Subject {
 public:
  using Outputs = std::function<std::vector<Value>()>;
  struct Evaluation {
    std::vector<double> output;
    std::vector<double> gradient;
  };

  Subject(Outputs outputs, const std::vector<NamedVariable>& checked, Device device, std::uint64_t seed);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  Device device() const { return device_; }
  const std::vector<Part>& parts() const { return parts_; }
  const std::vector<Part>& output_parts() const { return output_parts_; }
  /// What the variables hold now.
  std::vector<double> point() const;
  /// Sets the variables to `point`, and runs the forward and the backward pass.
  Evaluation evaluate(const std::vector<double>& point);

  /// Inside a step: the outputs at `point`, end to end. Drops the assignments made so far.
  Value output_at(Value point);
  /// Inside a step: the weighted sum of such outputs.
  Value weigh(Value output) const;

 private:
  std::vector<Value> trace_outputs();
  std::vector<Value> trace_backprop();

  Outputs outputs_;
  Device device_;
  std::vector<Variable> variables_;
  std::vector<Part> parts_;
  std::vector<Part> output_parts_;
  std::optional<Variable> weights_;
  Step backprop_;
};

}  // namespace lamina::detail
