#include <algorithm>
#include <sstream>

#include "tests/training/wrong_gradient.hpp"

namespace lamina::test::gradient_precision_test {
namespace {

DEVICE_TEST(GradientPrecision, ANetworkWithKinksAndDropoutPasses) {
  const auto network = input(3, 8, 8) | conv2d(8, 3, {.padding = 1}) | batch_norm() | relu() | max_pool2d(2) |
                       flatten() | dropout(0.3) | linear(16) | relu() | linear(5);
  const Tensor labels = random_integers({4}, 0, 4, 1);
  for (const Precision precision : {Precision::f32, Precision::tf32, Precision::bf16, Precision::f16}) {
    const GradientReport report = check_gradients(network, cross_entropy(), labels,
                                                  {.device = device, .samples = 4, .precision = precision});
    EXPECT_TRUE(report);
    // The input, eight parameters and the output.
    EXPECT_EQ(std::ranges::count(report.entries, precision, &GradientEntry::precision), 10);
  }
}

TEST(GradientPrecision, ABiasBeforeBatchNormRaisesNoAlarm) {
  const auto network = input(6) | linear(8) | relu() | linear(8) | batch_norm() | relu() | linear(5);
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    for (const Precision precision : {Precision::f32, Precision::bf16})
      EXPECT_TRUE(check_gradients(
          network, {.device = Device::cpu(), .batch = 8, .seed = seed, .precision = precision}));
  }
}

DEVICE_TEST(GradientPrecision, CatchesAnErrorOfSomeDozenRoundings) {
  for (const auto& [precision, error] : {std::pair(Precision::f32, 1e-4),
                                         {Precision::tf32, 0.02},
                                         {Precision::bf16, 0.15},
                                         {Precision::f16, 0.02}}) {
    const auto faulty = [error = error](Scope& self, Value x) {
      const Value gain = self.parameter("gain", {4}, ones());
      const double factor = self.precision() == Precision::f64 ? 1 : 1 + error;
      return x * with_wrong_gradient(gain, factor);
    };
    const GradientReport report =
        check_gradients(input(6) | linear(4) | faulty, {.device = device, .precision = precision});
    EXPECT_EQ(failed_names(report), std::vector<std::string>{"1.gain"}) << report;
    EXPECT_NE((std::ostringstream() << report).str().find("]: " + to_string(precision)), std::string::npos);
  }
}

DEVICE_TEST(GradientPrecision, CatchesAFormulaThatCancels) {
  const auto shifted = [](Value x) { return (x + 1e4) - 1e4; };
  const GradientReport report =
      check_gradients(shifted, {random_tensor({8}, 1)}, {.device = device, .precision = Precision::f32});
  const std::vector<std::string> failed = failed_names(report);
  EXPECT_EQ(std::ranges::count(failed, "output"), 1) << report;
}

DEVICE_TEST(GradientPrecision, ReachesTheProductsOfAFunction) {
  const auto product = [](Value a, Value b) { return matmul(a, b); };
  const GradientReport report = check_gradients(product, {random_tensor({4, 8}, 1), random_tensor({8, 3}, 2)},
                                                {.device = device, .precision = Precision::bf16});
  EXPECT_TRUE(report);
  const GradientEntry& output = report.entries.back();
  EXPECT_GT(std::abs(output.backprop - output.numeric), 1e-4);
}

}  // namespace
}  // namespace lamina::test::gradient_precision_test
