#include <lamina/training/lbfgs.hpp>

#include <cmath>
#include <deque>
#include <numeric>
#include <ranges>

#include <lamina/graph/ops.hpp>
#include <lamina/plan/step.hpp>

#include "framework/graph/trace.hpp"
#include "framework/training/check_range.hpp"
#include "framework/training/optimizers/line_search.hpp"

namespace lamina {
namespace {

using Flat = std::valarray<double>;

double dot(const Flat& a, const Flat& b) { return std::transform_reduce(begin(a), end(a), begin(b), 0.0); }
double largest(const Flat& x) { return std::abs(x).max(); }

Flat flat_of(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector<double>();
  return {values.data(), values.size()};
}

}  // namespace

struct Lbfgs::State {
  /// How one iteration changed the parameters and the gradient.
  struct Pair {
    Flat move, change;
    double curvature;
  };

  std::vector<Variable> parameters;
  Step evaluation;
  LbfgsOptions options;
  std::deque<Pair> pairs = {};
  bool has_moved = false;

  Flat position() const {
    std::vector<double> all;
    for (const Variable& parameter : parameters)
      std::ranges::copy(parameter.to_vector<double>(), std::back_inserter(all));
    return {all.data(), all.size()};
  }

  void move_to(const Flat& x) const {
    for (const double* next = &x[0]; const Variable& parameter : parameters)
      parameter.set(Tensor::borrow(parameter.shape(), std::exchange(next, next + parameter.shape().size())));
  }

  detail::Probe evaluate(double length, const Flat& direction) {
    const Results results = evaluation();
    const Flat gradient = flat_of(results[1]);
    return {length, results[0].item(), dot(gradient, direction), gradient};
  }

  /// The two-loop recursion.
  Flat direction(const Flat& gradient) const {
    Flat result = -gradient;
    std::vector<double> shares;
    for (const Pair& pair : std::views::reverse(pairs))
      result -= shares.emplace_back(dot(pair.move, result) / pair.curvature) * pair.change;
    if (!pairs.empty()) result *= pairs.back().curvature / dot(pairs.back().change, pairs.back().change);
    for (const Pair& pair : pairs) {
      const double share = shares.back() - dot(pair.change, result) / pair.curvature;
      result += share * pair.move;
      shares.pop_back();
    }
    return result;
  }

  double run(Flat& x) {
    detail::Probe here = evaluate(0, x);
    if (!std::isfinite(here.loss + here.gradient.sum()))
      detail::fail("Lbfgs: the loss or its gradient isn't finite");
    int left = options.iterations + options.iterations / 4 - 1;
    for (int done = 0; done < options.iterations && largest(here.gradient) > options.gradient_tolerance;
         ++done) {
      const Flat way = direction(here.gradient);
      here.length = 0, here.slope = dot(here.gradient, way);
      if (!(here.slope <= -options.change_tolerance)) break;
      const auto probe = [&](double length) {
        return --left, move_to(x + length * way), evaluate(length, way);
      };
      const double first =
          options.rate *
          (std::exchange(has_moved, true) ? 1 : std::min(1.0, 1 / std::abs(here.gradient).sum()));
      const detail::Probe before =
          std::exchange(here, wolfe_search(probe, here, first, left, 1e-9 / largest(way)));
      Pair pair{here.length * way, here.gradient - before.gradient, 0};
      pair.curvature = dot(pair.move, pair.change);
      x += pair.move;
      if (pair.curvature > 1e-10) pairs.push_back(pair);
      if (std::ssize(pairs) > options.history) pairs.pop_front();
      if (left <= 0 || largest(pair.move) <= options.change_tolerance ||
          before.loss - here.loss < options.change_tolerance)
        break;
    }
    return here.loss;
  }
};

Lbfgs::Lbfgs(const std::vector<NamedVariable>& parameters, std::function<Value()> loss,
             const LbfgsOptions& options) {
  detail::check_range("Lbfgs: the rate", options.rate);
  detail::check_range("Lbfgs: the number of iterations", options.iterations, 1, 1e9);
  detail::check_range("Lbfgs: the history", options.history, 1);
  detail::check_range("Lbfgs: a tolerance", std::min(options.gradient_tolerance, options.change_tolerance));
  std::vector<Variable> trained;
  for (detail::VariableSet seen; const auto& [path, variable] : parameters) {
    if (!detail::VariableState::of(variable).frozen && seen.insert(variable)) trained.push_back(variable);
  }
  if (!loss || trained.empty()) detail::fail("Lbfgs: needs a loss, and a parameter that isn't frozen");
  Step evaluation([trained, loss = std::move(loss)] {
    const std::vector<Value> weights(trained.begin(), trained.end());
    const Value value = loss();
    std::vector<Value> parts = gradients(value, weights);
    for (Value& part : parts) part = reshape(part, {-1});
    return std::array{value, cat(parts, 0)};
  });
  state_ = std::make_shared<State>(State{trained, std::move(evaluation), options});
}

double Lbfgs::step() {
  if (detail::Trace::active()) detail::fail("Lbfgs: call step() between steps");
  State& state = state_.get("Lbfgs");
  Flat x = state.position();
  try {
    const double loss = state.run(x);
    state.move_to(x);
    return loss;
  } catch (...) {
    state.move_to(x);
    throw;
  }
}

}  // namespace lamina
