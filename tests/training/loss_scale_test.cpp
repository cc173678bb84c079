#include <algorithm>
#include <cmath>

#include "tests/support.hpp"

namespace lamina::test::loss_scale_test {
namespace {

/// One weight of 1 whose gradient is the step's argument, by way of a half.
struct Run {
  Run(Device device, const UpdateRule& rule, const OptimizerOptions& options = {},
      Precision precision = Precision::f16)
      : model(input(1) | linear(1, {.bias = false}), {.device = device, .precision = precision}),
        optimizer(rule, model, options) {
    model.initialize("0", ones());
  }
  Variable state(const std::string& name) const {
    const std::vector<NamedVariable> all = optimizer.state();
    return std::ranges::find(all, name, &NamedVariable::path)->variable;
  }
  /// Returns the weight and the scale.
  std::pair<double, double> learn(double gradient) {
    step(Tensor::full({}, gradient));
    return {model.parameter("0.weight").item(), state("loss_scale").item()};
  }

  Model model;
  Optimizer optimizer;
  Step step{[this](Value gradient) { optimizer.minimize(sum(model(full({1, 1}, 1)) * gradient)); }};
};

DEVICE_TEST(LossScale, KeepsAGradientThatAHalfWouldLose) {
  Run run(device, Sgd{.rate = 0x1p28});
  EXPECT_EQ(run.learn(0x1p-30), std::pair(0.75, 65536.0));
}

DEVICE_TEST(LossScale, AnOverflowSkipsTheUpdateAndHalvesTheScale) {
  Run run(device, Adam{.rate = 0.25, .epsilon = 0, .weight_decay = 1}, {.clip_norm = 10});
  EXPECT_EQ(run.learn(2), std::pair(1.0, 32768.0));
  EXPECT_EQ(run.learn(2), std::pair(1.0, 16384.0));
  EXPECT_EQ(run.state("0.weight.exp_avg").item(), 0);
  // Adam's first update is as long as its rate.
  EXPECT_NEAR(run.learn(2).first, 0.75, 1e-6);
  EXPECT_EQ(run.state("step").item(), 1);
  EXPECT_EQ(run.learn(NAN).second, 8192);
}

DEVICE_TEST(LossScale, ThrowsOnceNoScaleHelps) {
  Run run(device, Sgd{.rate = 1});
  for (int halvings = 1; halvings <= 26; ++halvings)
    EXPECT_EQ(run.learn(NAN), std::pair(1.0, std::ldexp(65536, -halvings)));
  EXPECT_TRUE(throws([&] { run.learn(NAN); }, {"NaN", "loss scale"}));
  run.state("loss_scale").set(0);
  EXPECT_EQ(run.learn(0.5), std::pair(0.5, 0x1p-10));
}

DEVICE_TEST(LossScale, ServesAVariableThatTrainsThroughAModel) {
  Run run(device, Sgd{});
  const Variable image(Tensor::full({1, 1}, 1));
  Optimizer sgd(Sgd{.rate = 0x1p28}, std::vector{image});
  Step([&] { sgd.minimize(sum(run.model(image)) * 0x1p-30); })();
  EXPECT_EQ(image.item(), 0.75);
  EXPECT_EQ(std::ranges::count(sgd.state(), "loss_scale", &NamedVariable::path), 1);
}

DEVICE_TEST(LossScale, DoublesAfter2000CleanUpdates) {
  Run run(device, Sgd{.rate = 0});
  run.learn(1);
  for (int update = 1; update < 2000; ++update) ASSERT_EQ(run.learn(0.5).second, 32768) << update;
  EXPECT_EQ(run.learn(0.5).second, 65536);
}

DEVICE_TEST(LossScale, OneOverflowSkipsAllThatAccumulatesWithIt) {
  Run run(device, Sgd{.rate = 1}, {.accumulate = 2});
  EXPECT_EQ(run.learn(4), std::pair(1.0, 65536.0));
  EXPECT_EQ(run.learn(0.25), std::pair(1.0, 32768.0));
  run.learn(0.25);
  EXPECT_EQ(run.learn(0.75), std::pair(0.5, 32768.0));
}

DEVICE_TEST(LossScale, IsCheckpointedAndLetsThePrecisionChange) {
  const TemporaryFolder folder;
  const auto checkpoint = [](Run& run) {
    return Checkpoint().add("model", run.model).add("sgd", run.optimizer);
  };
  Run first(device, Sgd{.rate = 1}, {.accumulate = 2}), second(device, Sgd{.rate = 1}, {.accumulate = 2}),
      wide(device, Sgd{.rate = 1}, {.accumulate = 2}, Precision::f32);
  first.state("loss_scale").set(1024);
  first.learn(100);
  checkpoint(first).save(folder / "f16");
  checkpoint(second).load(folder / "f16");
  EXPECT_EQ(second.learn(0.5), std::pair(1.0, 512.0));

  wide.step(Tensor::full({}, 0));
  checkpoint(wide).save(folder / "f32");
  checkpoint(second).load(folder / "f32");
  EXPECT_EQ(second.learn(0.5), std::pair(0.75, 512.0));
  checkpoint(wide).load(folder / "f16");
  EXPECT_EQ(wide.learn(0.5), std::pair(0.75, 1024.0));
}

DEVICE_TEST(LossScale, FitFollowsFloat) {
  const Dataset data(random_tensor({64, 2, 6, 6}, 1), random_integers({64}, 0, 3, 2));
  const auto loss_in = [&](Precision precision) {
    Model model(input(2, 6, 6) | conv2d(8, 3) | batch_norm() | relu() | flatten() | linear(4),
                {device, precision, 1});
    return fit(model, data, cross_entropy(), Sgd{.rate = 0.1}, {.epochs = 10, .batch = 32, .progress = false})
        .back()
        .train.loss;
  };
  EXPECT_NEAR(loss_in(Precision::f16), loss_in(Precision::f32), tolerance_of(Precision::f16));
}

}  // namespace
}  // namespace lamina::test::loss_scale_test
