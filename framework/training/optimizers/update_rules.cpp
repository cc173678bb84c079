// A rule is two functions: `moments_of` checks its settings and lists its state, and `change` is its formula.

#include <lamina/training/update_rules.hpp>

#include <algorithm>
#include <cmath>

#include "framework/graph/primitives.hpp"
#include "framework/training/check_range.hpp"
#include "framework/training/optimizers/rule.hpp"

namespace lamina {
namespace {

using detail::check_range;
using detail::fail;
using detail::Rule;
using detail::Update;
using Moments = std::vector<Rule::Moment>;

/// Advances a moment that is a moving average of `x`.
Value averaged(const Update& update, int moment, double decay, Value x) {
  return update.keep(update.moments[moment], decay * update.moments[moment] + (1 - decay) * x);
}

Moments moments_of(const Sgd& rule) {
  check_range("Sgd: momentum", rule.momentum);
  check_range("Sgd: dampening", rule.dampening);
  if (rule.nesterov && (rule.momentum == 0 || rule.dampening != 0))
    fail("Sgd: Nesterov's method needs momentum and no dampening");
  if (rule.momentum == 0) return {};
  return {{"momentum_buffer"}};
}

Value change(const Sgd& rule, const Update& update) {
  if (rule.momentum == 0) return update.rate * update.gradient;
  Value push = update.gradient;
  // The first gradient counts in full.
  if (rule.dampening != 0) push = push * (1 - rule.dampening * update.own(update.all_counts > 1));
  const Value velocity = update.keep(update.moments[0], rule.momentum * update.moments[0] + push);
  return update.rate * (rule.nesterov ? update.gradient + rule.momentum * velocity : velocity);
}

Moments moments_of(const Adam& rule) {
  check_range("Adam: beta1", rule.beta1, 0, 1);
  check_range("Adam: beta2", rule.beta2, 0, 1);
  check_range("Adam: epsilon", rule.epsilon);
  Moments moments{{"exp_avg"}, {"exp_avg_sq"}};
  if (rule.amsgrad) moments.push_back({"max_exp_avg_sq"});
  return moments;
}

Value change(const Adam& rule, const Update& update) {
  const Value first = averaged(update, 0, rule.beta1, update.gradient);
  Value second = averaged(update, 1, rule.beta2, square(update.gradient));
  if (rule.amsgrad) second = update.keep(update.moments[2], maximum(update.moments[2], second));
  const Value deviation = sqrt(second) * update.own(0, [&] {
    return rsqrt(1 - pow(rule.beta2, update.all_counts));
  }) + rule.epsilon;
  return update.own(1, [&] { return update.rate / (1 - pow(rule.beta1, update.all_counts)); }) *
         (first / deviation);
}

Moments moments_of(const RmsProp& rule) {
  check_range("RmsProp: alpha", rule.alpha, 0, 1);
  check_range("RmsProp: epsilon", rule.epsilon);
  check_range("RmsProp: momentum", rule.momentum);
  Moments moments{{"square_avg"}};
  if (rule.centered) moments.push_back({"grad_avg"});
  if (rule.momentum != 0) moments.push_back({"momentum_buffer"});
  return moments;
}

Value change(const RmsProp& rule, const Update& update) {
  Value variance = averaged(update, 0, rule.alpha, square(update.gradient));
  // Rounding can take the variance of a steady gradient below 0.
  if (rule.centered) variance = relu(variance - square(averaged(update, 1, rule.alpha, update.gradient)));
  const Value push = update.gradient / (sqrt(variance) + rule.epsilon);
  if (rule.momentum == 0) return update.rate * push;
  return update.rate * update.keep(update.moments.back(), rule.momentum * update.moments.back() + push);
}

Moments moments_of(const Adagrad& rule) {
  check_range("Adagrad: the rate's decay", rule.rate_decay);
  check_range("Adagrad: the initial accumulator", rule.initial_accumulator);
  check_range("Adagrad: epsilon", rule.epsilon);
  return {{"sum", rule.initial_accumulator}};
}

Value change(const Adagrad& rule, const Update& update) {
  const Value total = update.keep(update.moments[0], update.moments[0] + square(update.gradient));
  const Value rate = rule.rate_decay == 0
                         ? update.rate
                         : update.own(update.rate / (1 + (update.all_counts - 1) * rule.rate_decay));
  return rate * (update.gradient / (sqrt(total) + rule.epsilon));
}

Moments moments_of(const Muon& rule) {
  check_range("Muon: momentum", rule.momentum);
  check_range("Muon: epsilon", rule.epsilon);
  check_range("Muon: the number of iterations", rule.iterations, 0, 100);
  return {{"momentum_buffer"}};
}

/// `matrix` with its singular values near 1.
Value orthogonalised(const Muon& rule, Value matrix) {
  if (matrix.shape()[0] > matrix.shape()[1])
    return transpose(orthogonalised(rule, transpose(matrix, 0, 1)), 0, 1);
  const auto [a, b, c] = rule.coefficients;
  using detail::unrounded_linear, detail::widened;
  Value x = cast(matrix, DType::bf16);
  x /= cast(maximum(norm(x), rule.epsilon), DType::bf16);
  for (int done = 0; done < rule.iterations; ++done) {
    const Value gram = linear(x, x);
    const Value polynomial = cast(b * widened(gram) + c * unrounded_linear(gram, gram), DType::bf16);
    x = cast(a * widened(x) + unrounded_linear(polynomial, transpose(x, 0, 1)), DType::bf16);
  }
  return cast(x, matrix.dtype());
}

Value change(const Muon& rule, const Update& update) {
  const Shape shape = update.gradient.shape();
  if (shape.rank() < 2)
    fail("Muon: \"{}\" is {}, not a matrix or a filter; put it in a group with another rule", update.path,
         shape);
  const Value average = averaged(update, 0, rule.momentum, update.gradient);
  const Value push =
      rule.nesterov ? rule.momentum * average + (1 - rule.momentum) * update.gradient : average;
  const auto rows = static_cast<double>(shape[0]), columns = static_cast<double>(shape.erased(0).size());
  const double scale = rule.match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                            : std::sqrt(std::max(1.0, rows / columns));
  return update.rate * scale * reshape(orthogonalised(rule, reshape(push, {shape[0], -1})), shape);
}

Moments moments_of(const CustomRule& rule) {
  if (!rule.change) fail("CustomRule: `change` is an empty function");
  Moments moments;
  for (const std::string& name : rule.state) {
    // The optimizer keeps these itself.
    if (name.empty() || name == "step" || name == "pending")
      fail("CustomRule: its state can't be named \"{}\"", name);
    moments.push_back({name});
  }
  return moments;
}

Value change(const CustomRule& rule, const Update& update) {
  ParameterUpdate own{update.weight,
                      update.gradient,
                      update.rate,
                      update.own(update.all_counts),
                      {update.moments.begin(), update.moments.end()}};
  const Value result = rule.change(own);
  if (own.state.size() != rule.state.size())
    fail("CustomRule: it names {} tensor(s) of state, but left {}", rule.state.size(), own.state.size());
  for (std::size_t at = 0; at < own.state.size(); ++at) update.keep(update.moments[at], own.state[at]);
  return result;
}

template <class Settings>
std::shared_ptr<const Rule> rule_of(const Settings& settings, bool decoupled = false) {
  check_range("the rate", settings.rate);
  check_range("the weight decay", settings.weight_decay);
  return std::make_shared<Rule>(Rule{settings.rate, settings.weight_decay, decoupled, settings.schedule,
                                     moments_of(settings),
                                     [=](const Update& update) { return change(settings, update); }});
}

}  // namespace

UpdateRule::UpdateRule(const Sgd& sgd) : rule_(rule_of(sgd)) {}
UpdateRule::UpdateRule(const Adam& adam) : rule_(rule_of(adam)) {}
UpdateRule::UpdateRule(const AdamW& adam)
    : rule_(rule_of(Adam{adam.rate, adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay, adam.schedule,
                         adam.amsgrad},
                    true)) {}
UpdateRule::UpdateRule(const RmsProp& rms) : rule_(rule_of(rms)) {}
UpdateRule::UpdateRule(const Adagrad& adagrad) : rule_(rule_of(adagrad)) {}
UpdateRule::UpdateRule(const Muon& muon) : rule_(rule_of(muon, true)) {}
UpdateRule::UpdateRule(const CustomRule& rule) : rule_(rule_of(rule, rule.decoupled)) {}

}  // namespace lamina
