// Learns to balance CartPole by proximal policy optimisation. The simulator is plain C++, and the networks
// read its memory where it lies.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <deque>
#include <numbers>
#include <numeric>
#include <random>

#include "examples/application_networks.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;

namespace {

/// So many carts run side by side, for so many turns between updates.
constexpr int carts = 16, turns = 32;
constexpr double discount = 0.99, trace_decay = 0.95, clip = 0.2;
/// For each step. It keeps the values small enough for the critic to follow.
constexpr double reward = 0.1;

/// The physics and the limits of Gymnasium's CartPole-v1.
struct CartPole {
  /// The position, its speed, the angle and its speed.
  std::array<float, 4> state{};
  int steps = 0;

  void reset(std::mt19937& random) {
    for (float& x : state) x = static_cast<float>(random() % 10'001) * 1e-5F - 0.05F;
    steps = 0;
  }

  void push(bool right) {
    constexpr float gravity = 9.8, pole_mass = 0.1, mass = 1.1, half_length = 0.5, tick = 0.02;
    const auto [position, speed, angle, spin] = state;
    const float thrust =
        ((right ? 10.0F : -10.0F) + pole_mass * half_length * spin * spin * std::sin(angle)) / mass;
    const float tipping = (gravity * std::sin(angle) - std::cos(angle) * thrust) /
                          (half_length * (4.0F / 3 - pole_mass * std::cos(angle) * std::cos(angle) / mass));
    const float pull = thrust - pole_mass * half_length * tipping * std::cos(angle) / mass;
    state = {position + tick * speed, speed + tick * pull, angle + tick * spin, spin + tick * tipping};
    ++steps;
  }

  bool has_failed() const { return std::abs(state[0]) > 2.4 || std::abs(state[2]) > std::numbers::pi / 15; }
  bool has_ended() const { return has_failed() || steps == 500; }
};

/// What the carts did, turn by turn.
struct Rollout {
  std::vector<float> before, after, failed, ended;
  std::vector<int> actions;
};

Tensor view_of(const auto& values) {
  return Tensor::borrow({turns, carts, std::ssize(values) / turns / carts}, std::span(values));
}

/// Generalised advantage estimation. A cart that only ran out of time would have gone on earning.
Value advantages_of(Value values, Value next_values, Value failed, Value ended) {
  const auto turn = [](const std::vector<Value>& later, const std::vector<Value>& now) {
    const Value advantage = now[0] + discount * trace_decay * (1 - now[1]) * later[0];
    return Turn{{advantage}, {advantage}};
  };
  const Value surprises = reward + discount * (1 - failed) * next_values - values;
  return scan(turn, {full({carts, 1}, 0)}, {surprises, ended}, {.reverse = true}).outputs[0];
}

void train(const support::Settings& settings, std::int64_t rollouts) {
  const auto start = std::chrono::steady_clock::now();
  ModelOptions options = support::start_device(settings).get();
  Model actor(networks::ppo::network(2), options);
  options.seed = ~*options.seed;
  Model critic(networks::ppo::network(1), options);
  const auto is_matrix = [](const NamedVariable& named) { return named.variable.shape().rank() == 2; };
  for (Model* model : {&actor, &critic}) model->initialize(is_matrix, orthogonal(std::numbers::sqrt2));
  actor.initialize("1.weight", orthogonal(0.01));
  Optimizer adam(Adam{.rate = 3e-3, .epsilon = 1e-5}, actor, critic);

  const Random random(settings.seed);
  Step act([&](Value states) { return Categorical{actor(states)}.sample(random); });
  Step judge([&](Value before, Value after, Value failed, Value ended, Value actions) {
    const Value values = critic(before), advantages = advantages_of(values, critic(after), failed, ended);
    // Once all goes well the advantages are noise, which mustn't be scaled up.
    return std::array{Categorical{actor(before)}.log_prob(squeeze(actions, 2)), values + advantages,
                      squeeze(advantages - mean(advantages), 2) * rsqrt(var(advantages) + 0.1)};
  });
  Step learn([&](Value before, Value actions, Value old_log_prob, Value returns, Value advantages) {
    const Value ratio = exp(Categorical{actor(before)}.log_prob(squeeze(actions, 2)) - old_log_prob);
    const Value gain = minimum(ratio * advantages, clamp(ratio, 1 - clip, 1 + clip) * advantages);
    adam.minimize(0.5 * mse(critic(before), returns) - mean(gain));
  });

  std::mt19937 chance(settings.seed);
  std::array<CartPole, carts> poles;
  for (CartPole& pole : poles) pole.reset(chance);
  std::deque<int> scores(100);
  for (std::int64_t done = 1; done <= rollouts; ++done) {
    Rollout seen;
    for (int turn = 0; turn < turns; ++turn) {
      for (const CartPole& pole : poles)
        seen.before.insert(seen.before.end(), pole.state.begin(), pole.state.end());
      const std::vector<int> actions =
          act(Tensor::borrow({carts, 4}, std::span(seen.before).last(4 * poles.size()))).to_vector<int>();
      for (int cart = 0; CartPole & pole : poles) {
        pole.push(seen.actions.emplace_back(actions[cart++]) == 1);
        seen.after.insert(seen.after.end(), pole.state.begin(), pole.state.end());
        seen.failed.push_back(pole.has_failed() ? 1 : 0);
        seen.ended.push_back(pole.has_ended() ? 1 : 0);
        if (pole.has_ended()) scores.pop_front(), scores.push_back(pole.steps), pole.reset(chance);
      }
    }
    const Tensor before = view_of(seen.before), actions = view_of(seen.actions);
    const Results judged =
        judge(before, view_of(seen.after), view_of(seen.failed), view_of(seen.ended), actions);
    for (int pass = 0; pass < 5; ++pass) learn(before, actions, judged[0], judged[1], judged[2]);

    const double score = std::accumulate(scores.begin(), scores.end(), 0) / 100.0;
    if (done % 20 > 0 && score < 475) continue;
    fmt::print("{}{} steps in {:.2f} s: the last 100 episodes lasted {:.1f} steps\n",
               score < 475 ? "" : "solved after ", done * turns * carts,
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), score);
    if (score >= 475) return;
  }
  throw Error("CartPole is not solved yet; try more --rollouts");
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.device = "cpu", .threads = 1};
  std::int64_t rollouts = 1000;
  support::Flags flags(
      "Solves CartPole with PPO: until the last 100 episodes last 475 steps on average, of at most 500.");
  flags.number("--rollouts", rollouts, "Give up after so many rounds of playing and learning", 1);
  support::add_device_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings, rollouts); });
}
