// Solves Burgers' equation, u_t + u u_x = viscosity u_xx, with a network that is trained on the equation
// alone. It runs from x = -1 to 1 and t = 0 to 1, starts as -sin(pi x), and steepens into a shock at x = 0.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "examples/application_networks.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;
using std::numbers::pi;

namespace {

constexpr double viscosity = 0.01 / pi;

/// Each point's u depends on that point alone, so the gradient of their sum holds all their derivatives.
Value residual_of(const Model& model, Value x, Value t) {
  const Value u = model(x, t);
  const std::vector<Value> slopes = gradients(sum(u), {x, t});
  return slopes[1] + u * slopes[0] - viscosity * gradient(sum(slopes[0]), x);
}

/// By the Cole-Hopf transform, with the trapezoidal rule.
Value exact_solution(Value x, Value t) {
  const Value spread = arange(801, DType::f64) / 40 - 10;
  const Value origin = pi * (x - sqrt(4 * viscosity * t) * spread);
  return -sum(sin(origin) * softmax(-square(spread) - cos(origin) / (2 * pi * viscosity), 1), 1, true);
}

/// The relative L2 error on a grid of 256 places and 100 times.
double error_of(const Model& model) {
  Step grid([] {
    const Value point = unsqueeze(arange(25'600), 1);
    return std::array{cast(point % 256, DType::f64) * (2.0 / 255) - 1,
                      cast(floor_divide(point, 256), DType::f64) / 100};
  });
  const Results points = grid();
  const Tensor exact = Step(exact_solution)(points[0], points[1]);
  Step compare([](Value found, Value wanted) { return norm(found - wanted) / norm(wanted); });
  return compare(model.predict(points[0], points[1]), exact).item();
}

void train(const support::Settings& settings, std::int64_t iterations) {
  Model model(inputs(input(1), input(1)), &networks::pinn::solution, support::start_device(settings).get());
  model.initialize([](const NamedVariable& named) { return named.path.ends_with("weight"); },
                   glorot_normal());
  const Random random(settings.seed);
  const auto draw_points = [&] {
    const Shape shape{settings.batch, 1};
    const DType real = model.parameters()[0].variable.dtype();
    const Value even = cast(2 * random.uniform(shape) - 1, real);
    // Half of them crowd around the shock.
    return std::array{where(random.uniform(shape) < 0.5, even, 0.2 * even * abs(even)),
                      cast(random.uniform(shape), real)};
  };

  Optimizer adam(Adam{.rate = 5e-3, .schedule = warmup_decay(settings.steps, 0.05)}, model);
  Step step([&] {
    const auto [x, t] = draw_points();
    const Value loss = mean(square(residual_of(model, x, t)));
    adam.minimize(loss);
    return loss;
  });
  support::run_steps(step, settings, Checkpoint().add("model", model).add("adam", adam).add("random", random),
                     [](const Results& last) { return fmt::format("loss {:.2e}", last.item()); });
  fmt::print("after Adam: relative L2 error {:.3f}%\n", 100 * error_of(model));

  // A line search needs the same points each time. New ones now and then keep the network from fitting them.
  for (int round = 1; round <= 5; ++round) {
    const Results points = Step(draw_points)();
    const Variable x(points[0]), t(points[1]);
    Lbfgs lbfgs(model.parameters(), [&] { return 1e4 * mean(square(residual_of(model, x, t))); },
                {.iterations = static_cast<int>((iterations + 4) / 5)});
    fmt::print("L-BFGS {}/5: loss {:.2e}\n", round, lbfgs.step() / 1e4);
  }
  fmt::print("after L-BFGS: relative L2 error {:.3f}%\n", 100 * error_of(model));
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.precision = "f32", .batch = 4096, .steps = 2000};
  std::int64_t iterations = 8000;
  support::Flags flags("Solves Burgers' equation with a physics-informed network, by Adam and then L-BFGS.");
  flags.number("--iterations", iterations, "Of L-BFGS, after Adam's steps", 1);
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings, iterations); });
}
