// An optimizer's parameters, groups and state. What it traces is in minimize.cpp.

#include <lamina/training/optimizer.hpp>

#include <algorithm>
#include <span>

#include "framework/graph/gradient.hpp"
#include "framework/training/check_range.hpp"
#include "framework/training/model_state.hpp"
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

/// The parameters and the state of the model that `parameter` belongs to, with the prefix that its own path
/// has.
std::vector<NamedVariable> siblings_of(const NamedVariable& parameter) {
  const std::shared_ptr<const ModelState> model = VariableState::of(parameter.variable).model.lock();
  if (!model) return {};
  std::vector<NamedVariable> all = model->entries(false);
  const std::string own = std::ranges::find(all, parameter.variable, &NamedVariable::variable)->path;
  const std::string& given = parameter.path;
  const std::string prefix = given.ends_with(own) ? given.substr(0, given.size() - own.size()) : given + '.';
  for (NamedVariable& sibling : all) sibling.path.insert(0, prefix);
  return all;
}

std::vector<std::string> aliases_of(const NamedVariable& parameter) {
  std::vector paths{parameter.path};
  for (const auto& [path, variable] : siblings_of(parameter)) {
    if (variable == parameter.variable) paths.push_back(path);
  }
  return paths;
}

bool trains_in_f16(const NamedVariable& parameter) {
  const std::shared_ptr<const ModelState> model = VariableState::of(parameter.variable).model.lock();
  return model && model->precision == Precision::f16;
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

  const Variable rate = new_rate("rate", Rule::of(rule).rate);
  for (const ParameterGroup& group : options.groups) add_group(group, rule, rate);
  add_group({}, rule, rate);
  VariableSet seen;
  for (const NamedVariable& parameter : parameters) {
    if (seen.insert(parameter.variable)) add_parameter(parameter);
  }
  parameters_ = tracked_.size();
  for (std::size_t i = 0; i < options.groups.size(); ++i) {
    if (std::ranges::count(tracked_, i, &Tracked::group) > 0) continue;
    for (const NamedVariable& parameter : parameters) {
      for (const std::string& alias : aliases_of(parameter)) {
        const std::string& first =
            std::ranges::find(parameters, parameter.variable, &NamedVariable::variable)->path;
        if (alias == first || !takes(options.groups[i], {alias, parameter.variable})) continue;
        fail(
            R"(optimizer: group {} matches no parameter of its own: "{}" is tied to "{}", and goes by that path)",
            i, alias, first);
      }
    }
    fail("optimizer: group {} (prefix \"{}\") matches no parameter that an earlier group didn't take{}", i,
         options.groups[i].prefix,
         parameters.empty() ? "" : fmt::format("; paths look like \"{}\"", parameters.back().path));
  }
  if (options.average_decay) add_statistics();

  const Tensor zeros = Tensor::full({static_cast<std::int64_t>(parameters_)}, 0, DType::f64);
  listed("updates", updates_);
  counts_ = listed("step", Variable(zeros));
  if (options.accumulate > 1)
    window_ = Window{listed("calls", Variable(0.0)), listed("calls_weight", Variable(0.0)),
                     listed("pending", Variable(zeros))};
  if (std::ranges::any_of(parameters, trains_in_f16)) loss_scale();
}

const LossScale& OptimizerState::loss_scale() {
  if (loss_scale_) return *loss_scale_;
  const LossScale& made = loss_scale_.emplace();
  for (const auto& [name, variable] : made.state()) listed(name, variable);
  return made;
}

std::string OptimizerState::claimed(const std::string& name) {
  if (!names_.insert(name).second)
    fail("optimizer: \"{}\" would name two variables; give each parameter a path of its own", name);
  return name;
}

Variable OptimizerState::listed(const std::string& name, const Variable& variable) {
  return common_.emplace_back(NamedVariable{claimed(name), variable}).variable;
}

Variable OptimizerState::new_rate(const std::string& name, double rate) {
  const Variable variable(rate);
  VariableState::of(variable).is_rate = true;
  return listed(name, variable);
}

void OptimizerState::add_group(const ParameterGroup& settings, const UpdateRule& rule,
                               const Variable& shared_rate) {
  Group group{Rule::of(settings.rule.value_or(rule)), shared_rate};
  group.rule.rate = settings.rate.value_or(group.rule.rate);
  group.rule.weight_decay = settings.weight_decay.value_or(group.rule.weight_decay);
  check_range("a group's rate", group.rule.rate);
  check_range("a group's weight decay", group.rule.weight_decay);
  if (settings.rate || settings.rule)
    group.rate = new_rate(fmt::format("groups.{}.rate", groups_.size()), group.rule.rate);
  groups_.push_back(std::move(group));
}

void OptimizerState::add_parameter(const NamedVariable& parameter) {
  const auto& [path, weight] = parameter;
  if (!is_real(weight.dtype()))
    fail("an optimizer can't train a variable of type {}{}", weight.dtype(),
         weight.dtype() == DType::u8 ? ", as in a quantised model" : "");
  Tracked tracked{path, weight};
  while (tracked.group < options_.groups.size() && !takes(options_.groups[tracked.group], parameter))
    ++tracked.group;
  for (const auto& [name, initial] : groups_[tracked.group].rule.moments)
    tracked.kept.push_back({claimed(fmt::format("{}.{}", path, name)), initial});
  if (options_.accumulate > 1) tracked.kept.push_back({claimed(path + ".grad")});
  if (options_.average_decay) tracked.kept.push_back({claimed(path + ".average")});
  tracked_.push_back(std::move(tracked));
}

// Averaged weights need running statistics that fit them.
void OptimizerState::add_statistics() {
  VariableSet seen;
  for (const Tracked& tracked : tracked_) seen.insert(tracked.weight);
  std::set<std::shared_ptr<const ModelState>> models;
  for (std::size_t i = 0; i < parameters_; ++i) {
    if (!models.insert(VariableState::of(tracked_[i].weight).model.lock()).second) continue;
    for (const auto& [path, variable] : siblings_of({tracked_[i].path, tracked_[i].weight})) {
      const bool is_parameter = !VariableState::of(variable).model.expired();
      if (!is_parameter && is_real(variable.dtype()) && seen.insert(variable))
        tracked_.push_back({path, variable, 0, {{claimed(path + ".average")}}});
    }
  }
}

void OptimizerState::reset(Tracked& tracked) const {
  const Variable& weight = tracked.weight;
  for (Kept& kept : tracked.kept) {
    // One that joins late has been its own average so far.
    const bool copies = options_.average_decay && &kept == &tracked.kept.back() && updates_.item() > 0;
    const Tensor initial = copies ? weight.tensor().to(Device::cpu())
                                  : Tensor::full(weight.shape(), kept.initial, weight.dtype());
    if (kept.variable) {
      kept.variable->tensor().copy_from(initial);
    } else {
      kept.variable.emplace(initial);
      ++VariableState::of(weight).revision;
    }
  }
}

void OptimizerState::make_missing_state() {
  for (Tracked& tracked : tracked_) {
    if (!tracked.has_state() && !VariableState::of(tracked.weight).frozen) reset(tracked);
  }
}

void OptimizerState::with_average(const std::function<void()>& action) const {
  if (!options_.average_decay) fail("this optimizer keeps no average of the weights: set its average_decay");
  std::vector<std::pair<Variable, Tensor>> live;
  const auto restore = [&] {
    for (const auto& [weight, values] : live) weight.set(values);
  };
  try {
    // The average starts at the first update. Until then, the weights stand for it.
    const bool started = updates_.item() > 0;
    for (const Tracked& tracked : tracked_) {
      live.emplace_back(tracked.weight, tracked.weight.tensor().clone());
      if (started && tracked.has_state()) tracked.weight.set(tracked.kept.back().variable->tensor());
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
  const std::span trained(self().tracked_.data(), self().parameters_);
  // Freezing is a way to pause an optimizer, and no mistake.
  const bool paused =
      std::ranges::any_of(trained, [](const auto& own) { return detail::is_frozen(own.weight); });
  if (self().minimize(loss).empty() && !trained.empty() && !paused)
    fail("minimize: the loss has no gradient for any of this optimizer's parameters");
}

void Optimizer::with_average(const std::function<void()>& action) const { self().with_average(action); }

std::vector<NamedVariable> Optimizer::state() const {
  self().make_missing_state();
  std::vector<NamedVariable> own;
  for (const auto& tracked : self().tracked_) {
    for (const auto& [name, initial, variable] : tracked.kept) {
      if (variable) own.push_back({name, *variable});
    }
  }
  std::vector<NamedVariable> all = self().common_;
  all.insert(std::ranges::find(all, "updates", &NamedVariable::path), own.begin(), own.end());
  return all;
}

Variable Optimizer::rate() const { return self().groups_.back().rate; }

Variable Optimizer::rate(std::size_t group) const {
  const std::size_t count = self().options_.groups.size();
  if (group >= count) fail("the optimizer has {} group(s), so there is no group {}", count, group);
  return self().groups_[group].rate;
}

}  // namespace lamina
