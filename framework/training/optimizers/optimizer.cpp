// An optimizer's parameters, groups and state. What it traces is in minimize.cpp.

#include <lamina/training/optimizer.hpp>

#include <algorithm>

#include "framework/graph/gradient.hpp"
#include "framework/training/check_range.hpp"
#include "framework/training/optimizers/optimizer_state.hpp"

namespace lamina {
namespace detail {
namespace {

bool takes(const ParameterGroup& group, const NamedVariable& parameter) {
  const std::string& prefix = group.prefix;
  const bool under =
      prefix.empty() || (parameter.path + '.').starts_with(prefix.ends_with('.') ? prefix : prefix + '.');
  return under && (!group.where || group.where(parameter.path, parameter.variable));
}

std::vector<NamedVariable> by_position(const std::vector<Variable>& variables) {
  std::vector<NamedVariable> named;
  named.reserve(variables.size());
  for (const Variable& variable : variables) named.push_back({std::to_string(named.size()), variable});
  return named;
}

}  // namespace

std::vector<NamedVariable> numbered_parameters(const std::vector<const Model*>& models) {
  std::vector<NamedVariable> parameters;
  for (std::size_t i = 0; i < models.size(); ++i) {
    for (const auto& [path, variable] : models[i]->parameters())
      parameters.push_back({fmt::format("{}.{}", i, path), variable});
  }
  return parameters;
}

OptimizerState::OptimizerState(const UpdateRule& rule, const std::vector<NamedVariable>& parameters,
                               const OptimizerOptions& options)
    : options_(options) {
  if (options.clip_norm && (std::isnan(*options.clip_norm) || *options.clip_norm <= 0))
    fail("clip_norm must be positive, not {}", *options.clip_norm);
  if (options.accumulate < 1) fail("accumulate must be at least 1, not {}", options.accumulate);
  check_range("average_decay", options.average_decay.value_or(0), 0, 1);

  const Variable rate = listed("rate", Variable(Rule::of(rule).rate));
  for (const ParameterGroup& group : options.groups) add_group(group, rule, rate);
  add_group({}, rule, rate);
  VariableSet seen;
  for (const NamedVariable& parameter : parameters) {
    if (seen.insert(parameter.variable)) add_parameter(parameter);
  }
  for (std::size_t i = 0; i < options.groups.size(); ++i) {
    if (std::ranges::count(trained_, i, &Trained::group) > 0) continue;
    fail("optimizer: group {} (prefix \"{}\") matches no parameter that an earlier group didn't take{}", i,
         options.groups[i].prefix,
         parameters.empty() ? "" : fmt::format("; paths look like \"{}\"", parameters.back().path));
  }

  const Tensor zeros = Tensor::full({std::ssize(trained_)}, 0, DType::f64);
  listed("updates", updates_);
  counts_ = listed("step", Variable(zeros));
  if (options.accumulate > 1)
    window_ = Window{listed("calls", Variable(0.0)), listed("pending", Variable(zeros))};
}

Variable OptimizerState::listed(const std::string& name, const Variable& variable) {
  if (!names_.insert(name).second)
    fail("optimizer: \"{}\" would name two variables; give each parameter a path of its own", name);
  listed_.push_back({name, variable});
  return variable;
}

void OptimizerState::add_group(const ParameterGroup& settings, const UpdateRule& rule,
                               const Variable& shared_rate) {
  Group group{Rule::of(settings.rule.value_or(rule)), shared_rate};
  group.rule.rate = settings.rate.value_or(group.rule.rate);
  group.rule.weight_decay = settings.weight_decay.value_or(group.rule.weight_decay);
  check_range("a group's rate", group.rule.rate);
  check_range("a group's weight decay", group.rule.weight_decay);
  if (settings.rate || settings.rule)
    group.rate = listed(fmt::format("groups.{}.rate", groups_.size()), Variable(group.rule.rate));
  groups_.push_back(std::move(group));
}

void OptimizerState::add_parameter(const NamedVariable& parameter) {
  const Variable& weight = parameter.variable;
  if (!is_real(weight.dtype())) fail("an optimizer can't train a variable of type {}", weight.dtype());
  paths_.push_back(parameter.path);
  const auto kept = [&](const char* name, double initial) {
    return listed(parameter.path + '.' + name,
                  Variable(Tensor::full(weight.shape(), initial, weight.dtype())));
  };
  std::size_t group = 0;
  while (group < options_.groups.size() && !takes(options_.groups[group], parameter)) ++group;
  Trained trained{weight, group};
  for (const auto& [name, initial] : groups_[group].rule.moments)
    trained.moments.push_back(kept(name, initial));
  if (options_.accumulate > 1) trained.gradient_sum = kept("grad", 0);
  if (options_.average_decay) trained.average = kept("average", 0);
  trained_.push_back(std::move(trained));
}

void OptimizerState::with_average(const std::function<void()>& action) const {
  if (!options_.average_decay) fail("this optimizer keeps no average of the weights: set its average_decay");
  std::vector<Tensor> weights;
  weights.reserve(trained_.size());
  for (const Trained& trained : trained_) weights.push_back(trained.weight.tensor().clone());
  const auto restore = [&] {
    for (std::size_t i = 0; i < weights.size(); ++i) trained_[i].weight.set(weights[i]);
  };
  try {
    // The average starts at the first update. Until then, the weights stand for it.
    if (updates_.item() > 0) {
      for (const Trained& trained : trained_) trained.weight.set(trained.average->tensor());
    }
    action();
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

}  // namespace detail

using detail::fail;

Optimizer::Optimizer(const UpdateRule& rule, const std::vector<NamedVariable>& parameters,
                     const OptimizerOptions& options)
    : state_(std::make_shared<detail::OptimizerState>(rule, parameters, options)) {}
Optimizer::Optimizer(const UpdateRule& rule, const Model& model, const OptimizerOptions& options)
    : Optimizer(rule, model.parameters(), options) {}
Optimizer::Optimizer(const UpdateRule& rule, const std::vector<Variable>& parameters,
                     const OptimizerOptions& options)
    : Optimizer(rule, detail::by_position(parameters), options) {}

void Optimizer::minimize(Value loss) {
  const auto& trained = self().trained_;
  // Freezing is a way to pause an optimizer, and no mistake.
  const bool paused =
      std::ranges::any_of(trained, [](const auto& own) { return detail::is_frozen(own.weight); });
  if (self().minimize(loss).empty() && !trained.empty() && !paused)
    fail("minimize: the loss has no gradient for any of this optimizer's parameters");
}

void Optimizer::with_average(const std::function<void()>& action) const { self().with_average(action); }
std::vector<NamedVariable> Optimizer::state() const { return self().listed_; }
Variable Optimizer::rate() const { return self().groups_.back().rate; }

Variable Optimizer::rate(std::size_t group) const {
  const std::size_t count = self().options_.groups.size();
  if (group >= count) fail("the optimizer has {} group(s), so there is no group {}", count, group);
  return self().groups_[group].rate;
}

}  // namespace lamina
