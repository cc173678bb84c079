#include "tests/fixtures/fixture.hpp"
#include "tests/support.hpp"

namespace lamina::test {
namespace {

constexpr int steps = 6;

constexpr auto two_layers(int inputs, int hidden, int outputs) {
  return input(inputs) | linear(hidden) | sigmoid() | linear(outputs);
}

/// Registers `body` for each device in double and in float.
bool add(const std::string& name, const std::function<void(const ModelOptions&)>& body) {
  for (const Precision precision : {Precision::f64, Precision::f32}) {
    add_device_test("OptimizerMatchesPyTorch", name + "_" + to_string(precision),
                    [=](Device device) { body({.device = device, .precision = precision}); });
  }
  return true;
}

void add_rule(const std::string& name, const UpdateRule& rule) {
  add(name, [=](const ModelOptions& options) {
    const Fixture fixture("training", name);
    Model model(two_layers(4, 5, 3), options);
    fixture.load(model, "before");
    Optimizer optimizer(rule, model);
    Step step([&](Value x, Value target) {
      const Value loss = mse(model(x), target);
      optimizer.minimize(loss);
      return loss;
    });
    std::vector<double> losses(steps);
    for (int i = 0; i < steps; ++i) {
      losses[i] = step(fixture["input"].rows(2 * i, 2), fixture["target"].rows(2 * i, 2)).item();
    }
    EXPECT_TRUE(near(list_of(losses), fixture["losses"], tolerance_of(options.precision)));
    EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance_of(options.precision)));
  });
}

void train_gan(const ModelOptions& options) {
  const Fixture fixture("training", "gan");
  Model generator(two_layers(2, 4, 3), options);
  Model critic(two_layers(3, 4, 1), options);
  fixture.load(generator, "generator_before");
  fixture.load(critic, "critic_before");
  Optimizer for_generator(Adam{.rate = 0.05}, generator);
  Optimizer for_critic(Sgd{.rate = 0.2, .momentum = 0.5}, critic);
  Step step([&](Value noise, Value real) {
    const Value fake = generator(noise);
    for_critic.minimize(mean(square(critic(real) - 1)) + mean(square(critic(fake))));
    for_generator.minimize(mean(square(critic(fake) - 1)));
  });
  for (int i = 0; i < 3; ++i) step(fixture["noise"], fixture["real"]);
  EXPECT_TRUE(near(snapshot(generator), fixture.group("generator_after"), tolerance_of(options.precision)));
  EXPECT_TRUE(near(snapshot(critic), fixture.group("critic_after"), tolerance_of(options.precision)));
}

bool add_rules() {
  const auto schedule = [](Value step) { return warmup_decay(steps, 0.4)(step); };
  add_rule("sgd_defaults", Sgd{});
  add_rule("sgd_momentum", Sgd{.rate = 0.1, .momentum = 0.9});
  add_rule("sgd_nesterov", Sgd{.rate = 0.1, .momentum = 0.8, .nesterov = true});
  add_rule("sgd_decay", Sgd{.rate = 0.1, .weight_decay = 0.05});
  add_rule("sgd_scheduled",
           Sgd{.rate = 0.3, .momentum = 0.9, .weight_decay = 0.05, .nesterov = true, .schedule = schedule});
  add_rule("adam_defaults", Adam{});
  add_rule("adam_decay",
           Adam{.rate = 0.05, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 1e-3, .weight_decay = 0.1});
  add_rule("adam_scheduled", Adam{.rate = 0.05, .schedule = schedule});
  return add("gan", train_gan);
}

const bool rules_added = add_rules();

DEVICE_TEST(Optimizer, TheScheduleRisesFallsAndStaysAtZero) {
  const auto factors = [](double warmup, Device where) -> Tensor {
    return run_once(where, [=] { return warmup_decay(4, warmup)(arange(6, DType::f64)); });
  };
  EXPECT_TRUE(near(factors(0.5, device), list_of({0.5, 1, 0.5, 0, 0, 0})));
  EXPECT_TRUE(near(factors(0, device), list_of({0.75, 0.5, 0.25, 0, 0, 0})));
}

DEVICE_TEST(Optimizer, LeavesUnusedParametersAlone) {
  const Variable used(list_of({1}));
  const Variable late(list_of({1}));
  Optimizer adam(Adam{.rate = 0.25, .epsilon = 0, .weight_decay = 0.5}, std::vector{used, late});
  Step([&] { adam.minimize(sum(used)); }, {.device = device}).repeat(3);
  EXPECT_EQ(late.item(), 1);
  // Its own count of updates is still 0, so this one has the size of a first step.
  run_once(device, [&] { adam.minimize(sum(late)); });
  EXPECT_TRUE(near(late.tensor(), list_of({0.75})));
}

DEVICE_TEST(Optimizer, UpdatesTwiceInOneStep) {
  const Variable weight(list_of({8}));
  Optimizer sgd(Sgd{.rate = 0.25}, std::vector{weight, weight});
  run_once(device, [&] {
    sgd.minimize(sum(square(weight)));
    sgd.minimize(sum(square(weight)));
  });
  EXPECT_EQ(weight.item(), 2);
}

TEST(Optimizer, RefusesBadSettings) {
  const auto make = [](const UpdateRule& rule, DType dtype = DType::f32) {
    return [=] { const Optimizer optimizer(rule, std::vector{Variable(list_of({1}, dtype))}); };
  };
  EXPECT_TRUE(throws(make(Sgd{.rate = -1}), {"rate"}));
  EXPECT_TRUE(throws(make(Sgd{.nesterov = true}), {"momentum"}));
  EXPECT_TRUE(throws(make(Adam{.beta1 = 1}), {"beta"}));
  EXPECT_TRUE(throws(make(Adam{}, DType::i32), {"i32"}));
  EXPECT_TRUE(throws([] { warmup_decay(0); }, {"warmup_decay"}));
  EXPECT_TRUE(throws([] { warmup_decay(10, 1.5); }, {"warmup_decay"}));
}

}  // namespace
}  // namespace lamina::test
