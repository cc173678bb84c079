// The cases are those of tests/fixtures/generate_training.py.

#include <cmath>

#include "tests/fixtures/fixture.hpp"

namespace lamina::test::muon_lbfgs_test {
namespace {

DEVICE_TEST(Muon, MatchesPyTorch) {
  const std::map<std::string, Muon> rules{
      {"muon_filter", {.rate = 0.1}},
      {"muon_tall", {.rate = 0.1, .weight_decay = 0.5, .momentum = 0.5, .nesterov = false}},
      {"muon_matched", {.rate = 0.1, .iterations = 3, .match_rms_adamw = true}}};
  for (const auto& [name, rule] : rules) {
    const Fixture fixture("optimizers", name);
    const Variable weight(fixture["start"]);
    Optimizer muon(rule, std::vector{weight});
    const auto update = [&](Value slope, Value start) {
      return muon.minimize(sum(weight * slope)), weight - start;
    };
    Tensor moved;
    for (int at = 0; at < 4; ++at)
      moved = run_once(device, update, fixture["slopes"].rows(at, 1), fixture["start"]);
    EXPECT_TRUE(near(moved, fixture["moved"], tolerance_of(Precision::bf16))) << name;
  }
}

TEST(Muon, AsksForAnotherRuleForVectors) {
  const Model model(input(3) | linear(2), {.device = Device::cpu()});
  Optimizer muon(Muon{}, model);
  EXPECT_TRUE(throws([&] { run_once(Device::cpu(), [&] { muon.minimize(sum(model(full({1, 3}, 1)))); }); },
                     {"Muon", "0.bias", "group"}));
}

TEST(CustomRule, IsChecked) {
  const auto forgetful = [](ParameterUpdate& update) { return update.state.clear(), update.gradient; };
  EXPECT_TRUE(throws([] { (void)UpdateRule(CustomRule{}); }, {"empty function"}));
  EXPECT_TRUE(
      throws([&] { (void)UpdateRule(CustomRule{.state = {"step"}, .change = forgetful}); }, {"\"step\""}));
  const Variable weight(list_of({1}));
  Optimizer optimizer(CustomRule{.state = {"sum"}, .change = forgetful}, std::vector{weight});
  EXPECT_TRUE(throws([&] { run_once(Device::cpu(), [&] { optimizer.minimize(sum(weight)); }); },
                     {"1 tensor", "left 0"}));
}

Value rosenbrock(Value x) {
  const Value first = slice(x, 0, 0, -1);
  return sum(100 * square(slice(x, 0, 1, x.shape()[0]) - square(first)) + square(1 - first));
}

DEVICE_TEST(Lbfgs, TakesPyTorchsPath) {
  const std::map<std::string, LbfgsOptions> settings{
      {"lbfgs", {.iterations = 8}}, {"lbfgs_short", {.rate = 0.01, .iterations = 12, .history = 2}}};
  for (const auto& [name, options] : settings) {
    const Fixture fixture("optimizers", name);
    const Variable x(fixture["start"].to(device));
    Lbfgs lbfgs({{"x", x}}, [&] { return rosenbrock(x); }, options);
    for (int call = 0; call < 4; ++call) {
      const double loss = lbfgs.step();
      EXPECT_TRUE(near(x.tensor(), fixture["ends"].rows(call, 1).reshape(x.shape()), 1e-7)) << name << call;
      EXPECT_NEAR(loss, run_once(device, rosenbrock, x.tensor()).item(), 1e-12 * loss);
    }
  }
}

TEST(Lbfgs, BacksAwayFromNaNAndLeavesFrozenParameters) {
  const Variable x(list_of({0.5}));
  Lbfgs lbfgs({{"x", x}}, [&] { return sum(10 * x - log(x)); }, {.iterations = 50});
  lbfgs.step();
  EXPECT_NEAR(x.item(), 0.1, 1e-5);
  x.set(-1);
  EXPECT_TRUE(throws([&] { lbfgs.step(); }, {"Lbfgs", "finite"}));
  EXPECT_EQ(x.item(), -1);

  Model model(input(1) | linear(1), {.device = Device::cpu(), .precision = Precision::f64});
  model.freeze("0.bias");
  model.parameter("0.bias").set(1);
  Lbfgs(model.parameters(), [&] { return sum(square(model(full({1, 1}, 2)) - 7)); }).step();
  EXPECT_TRUE(near(snapshot(model), {{"0.weight", tensor_of({1, 1}, {3})}, {"0.bias", list_of({1})}}, 1e-6));
}

}  // namespace
}  // namespace lamina::test::muon_lbfgs_test
