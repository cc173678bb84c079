#include <sstream>

#include "tests/training/wrong_gradient.hpp"

namespace lamina::test::gradient_kinks_test {
namespace {

void expect_all_verified(const GradientReport& report) {
  EXPECT_TRUE(report);
  for (const GradientEntry& entry : report.entries) EXPECT_EQ(entry.verified, entry.size) << report;
}

DEVICE_TEST(GradientKinks, RaiseNoAlarmAtAnyDistance) {
  // In units of the first step, including where the third or the fourth difference misses the kink.
  std::vector<double> distances{0, 1e-9, 1e-4, 0.01, 1.0 / 3, 2.0 / 3, 1, 1.5, 2};
  for (double& distance : distances) distance *= GradientOptions{}.step;
  const auto kinks = [](Value x) { return std::tuple(relu(x), abs(x), maximum(-x, 0)); };
  expect_all_verified(check_gradients(kinks, {list_of(distances)}, {.device = device}));
}

DEVICE_TEST(GradientKinks, RaiseNoAlarmAtTies) {
  const auto pool = [](Value x) { return max_pool(x, 3, {.stride = 2}); };
  expect_all_verified(check_gradients(pool, {Tensor::full({2, 2, 9, 9}, 1)}, {.device = device}));
}

DEVICE_TEST(GradientKinks, RaiseNoAlarmAtAJump) {
  const auto jump = [](Value x) { return where(x > 0, x + 1, x * 2); };
  expect_all_verified(check_gradients(jump, {list_of({0, 1e-7, -1e-12})}, {.device = device}));
}

DEVICE_TEST(GradientKinks, HideNoWrongGradient) {
  // At zero, both this gradient and the central difference are 0.
  const auto faulty = [](Value x) { return abs(with_wrong_gradient(x, 1.001)); };
  const GradientEntry entry = check_gradients(faulty, {list_of({0, 0, 0})}, {.device = device}).entries.at(0);
  EXPECT_TRUE(entry.wrong);
  EXPECT_NEAR(entry.backprop / entry.numeric, 1.001, 1e-7);
}

DEVICE_TEST(GradientKinks, HideNoWrongElementInADirectionThatCrossesThem) {
  const auto faulty = [](Value x) {
    return abs(with_wrong_gradient(x, where(arange(5000) == 3210, 1.001, 1)));
  };
  const GradientReport report = check_gradients(faulty, {Tensor::full({5000}, 0)}, {.device = device});
  EXPECT_FALSE(report);
  EXPECT_EQ(report.entries.at(0).index, std::vector<std::int64_t>{3210});
}

TEST(GradientKinks, FailTheCheckIfTooFewElementsCanBeVerified) {
  // It is rough at every step that the check can take.
  const auto rough = [](Value x) { return x + 1e-3 * detach(sin(x * 1e12)); };
  const GradientReport report = check_gradients(rough, {random_tensor({20}, 1)}, {.device = Device::cpu()});
  EXPECT_FALSE(report);
  EXPECT_FALSE(report.entries.at(0).wrong);
  EXPECT_NE((std::ostringstream() << report).str().find("only 0 of 20 verified"), std::string::npos)
      << report;
}

TEST(GradientKinks, RoundingThatHidesTheGradientVerifiesNothing) {
  const auto drowned = [](Value x) { return with_wrong_gradient(x, 2) + 1e12; };
  const GradientReport report = check_gradients(drowned, {random_tensor({4}, 1)}, {.device = Device::cpu()});
  EXPECT_FALSE(report);
  EXPECT_EQ(report.entries.at(0).verified, 0);
}

DEVICE_TEST(GradientKinks, AConvolutionalNetworkPassesWithEverySeed) {
  const auto network = input(2, 8, 8) | conv2d(6, 3, {.padding = 1}) | batch_norm() | relu() | max_pool2d(2) |
                       residual(conv2d(6, 3, {.padding = 1}) | relu()) | flatten() | dropout(0.2) | linear(4);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    // So long a step crosses kinks all the time.
    expect_all_verified(
        check_gradients(network, {.device = device, .seed = seed, .step = 1e-3, .samples = 8}));
  }
}

}  // namespace
}  // namespace lamina::test::gradient_kinks_test
