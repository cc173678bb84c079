#include <lamina/training/optimizer.hpp>

#include <algorithm>
#include <limits>

#include "framework/core/fail.hpp"
#include "framework/graph/gradient.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

using detail::fail;

/// One parameter and what its rule remembers about it.
struct Trained {
  Variable weight;
  std::vector<Variable> moments;
};

/// One parameter's update. Factors that depend on its count of updates are computed for all parameters
/// at once, as a vector, which makes them one small kernel.
struct Update {
  const Trained& trained;
  std::int64_t position;
  Value gradient;
  Value rate;
  Value all_counts;

  Value own(Value all) const {
    return reshape(slice(cast(all, gradient.dtype()), 0, position, position + 1), {});
  }
};

void check_range(const char* what, double value, double low, double high) {
  const bool valid = value >= low && value < high;
  if (!valid) fail("{} must be at least {} and below {}, not {}", what, low, high, value);
}

constexpr double unbounded = std::numeric_limits<double>::infinity();

int moments_needed(const Sgd& rule) {
  check_range("Sgd: momentum", rule.momentum, 0, unbounded);
  if (rule.nesterov && rule.momentum == 0) fail("Sgd: Nesterov's method needs momentum");
  return rule.momentum == 0 ? 0 : 1;
}

int moments_needed(const Adam& rule) {
  check_range("Adam: beta1", rule.beta1, 0, 1);
  check_range("Adam: beta2", rule.beta2, 0, 1);
  check_range("Adam: epsilon", rule.epsilon, 0, unbounded);
  return 2;
}

/// What to subtract from the weight.
Value change(const Sgd& rule, const Update& update) {
  if (rule.momentum == 0) return update.rate * update.gradient;
  const Variable& memory = update.trained.moments[0];
  const Value velocity = rule.momentum * memory + update.gradient;
  memory.assign(velocity);
  return update.rate * (rule.nesterov ? update.gradient + rule.momentum * velocity : velocity);
}

Value change(const Adam& rule, const Update& update) {
  const std::vector<Variable>& moments = update.trained.moments;
  const Value first = rule.beta1 * moments[0] + (1 - rule.beta1) * update.gradient;
  const Value second = rule.beta2 * moments[1] + (1 - rule.beta2) * square(update.gradient);
  moments[0].assign(first);
  moments[1].assign(second);
  const Value deviation =
      sqrt(second) * update.own(rsqrt(1 - pow(rule.beta2, update.all_counts))) + rule.epsilon;
  return update.own(update.rate / (1 - pow(rule.beta1, update.all_counts))) * (first / deviation);
}

}  // namespace

Schedule warmup_decay(std::int64_t steps, double warmup) {
  if (steps < 1) fail("warmup_decay: needs at least one step, not {}", steps);
  check_range("warmup_decay: the warm-up share", warmup, 0, 1);
  return [=](Value step) {
    const Value done = (step + 1) / steps;
    const Value falling = maximum((1 - done) / (1 - warmup), 0);
    return warmup > 0 ? minimum(done / warmup, falling) : falling;
  };
}

struct Optimizer::State {
  UpdateRule rule;
  Variable rate;
  Variable steps;
  std::vector<Trained> trained;
  /// For each parameter, how many updates it has had.
  Variable counts;
};

Optimizer::Optimizer(const UpdateRule& rule, const std::vector<Variable>& parameters) {
  const auto check = [](const auto& chosen) {
    check_range("the rate", chosen.rate, 0, unbounded);
    check_range("the weight decay", chosen.weight_decay, 0, unbounded);
    return std::pair(chosen.rate, moments_needed(chosen));
  };
  const auto [rate, moments] = std::visit(check, rule);
  std::vector<Trained> all;
  for (const Variable& weight : parameters) {
    if (!is_real(weight.dtype())) fail("an optimizer can't train a variable of type {}", weight.dtype());
    if (std::ranges::count(all, weight, &Trained::weight) > 0) continue;
    Trained trained{weight, {}};
    for (int i = 0; i < moments; ++i)
      trained.moments.emplace_back(Tensor::full(weight.shape(), 0, weight.dtype()));
    all.push_back(std::move(trained));
  }
  const Variable counts(Tensor::full({std::ssize(all)}, 0, DType::f64));
  state_ = std::make_unique<State>(State{rule, Variable(rate), Variable(0.0), std::move(all), counts});
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

Optimizer::State& Optimizer::self() const {
  if (!state_) fail("this optimizer has been moved from");
  return *state_;
}

std::vector<Variable> Optimizer::parameters_of(const std::vector<const Model*>& models) {
  std::vector<Variable> parameters;
  for (const Model* model : models) {
    for (const NamedVariable& named : model->parameters()) parameters.push_back(named.variable);
  }
  return parameters;
}

Variable Optimizer::rate() const { return self().rate; }

void Optimizer::minimize(Value loss) {
  State& state = self();
  const detail::Trace& trace = detail::Trace::current();
  // The loss may have read a weight both before and after an earlier update in this step.
  std::vector<Value> versions;
  std::vector<std::size_t> owners;
  for (std::size_t owner = 0; owner < state.trained.size(); ++owner) {
    for (const Value version : trace.versions(state.trained[owner].weight)) versions.push_back(version);
    owners.resize(versions.size(), owner);
  }
  const std::vector<std::optional<Value>> parts = detail::backpropagate(loss, versions);
  std::vector<std::optional<Value>> totals(state.trained.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Value>& part = parts[i];
    std::optional<Value>& total = totals[owners[i]];
    if (part) total = total ? *total + *part : *part;
  }

  const detail::Origin origin("optimizer");
  if (std::ranges::any_of(totals, [](const auto& total) { return total.has_value(); })) {
    const Value position = arange(std::ssize(totals));
    Value counts = state.counts + 1;
    for (std::int64_t i = 0; i < std::ssize(totals); ++i) {
      if (!totals[i]) counts = where(position == i, state.counts, counts);
    }
    state.counts.assign(counts);
    const auto update = [&](const auto& rule) {
      const Value rate = rule.schedule ? state.rate * rule.schedule(state.steps) : Value(state.rate);
      for (std::int64_t i = 0; i < std::ssize(totals); ++i) {
        const Trained& trained = state.trained[i];
        const std::optional<Value>& total = totals[i];
        if (!total) continue;
        const Value gradient = rule.weight_decay == 0 ? *total : *total + rule.weight_decay * trained.weight;
        trained.weight.assign(trained.weight - change(rule, {trained, i, gradient, rate, counts}));
      }
    };
    std::visit(update, state.rule);
  }
  state.steps.assign(state.steps + 1);
}

}  // namespace lamina
