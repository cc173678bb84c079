#include <algorithm>
#include <sstream>

#include "tests/support.hpp"

namespace lamina::test {
namespace {

/// `x`, with its gradient multiplied by `factor`.
Value with_wrong_gradient(Value x, Value factor) { return detach(x) + (x - detach(x)) * factor; }

std::vector<std::string> failed_names(const GradientReport& report) {
  std::vector<std::string> names;
  for (const GradientEntry& entry : report.entries) {
    if (!entry.passed) names.push_back(entry.name);
  }
  return names;
}

DEVICE_TEST(GradientCheck, CatchesASmallError) {
  const auto faulty = [](Scope&, Value x) { return with_wrong_gradient(x, 1.001); };
  const GradientReport report =
      check_gradients(input(3) | linear(4) | faulty | linear(2), {.device = device});
  EXPECT_FALSE(report);
  EXPECT_EQ(failed_names(report), (std::vector<std::string>{"input", "0.weight", "0.bias"}));
}

DEVICE_TEST(GradientCheck, LocatesOneWrongElement) {
  const auto faulty = [](Scope& self, Value x) {
    const Value factor = 1 + cast(reshape(arange(6), {2, 3}) == 5, DType::f64);
    return x * with_wrong_gradient(self.parameter("gain", {2, 3}, ones()), factor);
  };
  const GradientReport report = check_gradients(input(2, 3) | faulty, {.device = device});
  ASSERT_EQ(failed_names(report), std::vector<std::string>{"0.gain"});
  EXPECT_EQ(report.entries[1].index, (std::vector<std::int64_t>{1, 2}));
  EXPECT_NEAR(report.entries[1].backprop / report.entries[1].numeric, 2, 1e-6);
  EXPECT_NE((std::ostringstream() << report).str().find("FAILED 0.gain[1, 2]"), std::string::npos);
}

DEVICE_TEST(GradientCheck, AGainOfOneHidesNoMissingFactor) {
  const auto faulty = [](Scope& self, Value x) {
    return detach(x) * self.parameter("gain", {3}, ones()) + (x - detach(x));
  };
  EXPECT_EQ(failed_names(check_gradients(input(3) | faulty, {.device = device})),
            std::vector<std::string>{"input"});
}

DEVICE_TEST(GradientCheck, FailsOnNaN) {
  const auto faulty = [](Scope&, Value x) { return sqrt(x - 2); };
  EXPECT_FALSE(check_gradients(input(3) | faulty, {.device = device}));
}

DEVICE_TEST(GradientCheck, ChecksTheLoss) {
  const auto faulty = [](Value output, Value target) { return with_wrong_gradient(mse(output, target), 2); };
  const Tensor target = random_tensor({5, 2}, 1, DType::f32);
  EXPECT_TRUE(check_gradients(input(3) | linear(2), mse(), target, {.device = device}));
  EXPECT_FALSE(check_gradients(input(3) | linear(2), faulty, target, {.device = device}));
}

DEVICE_TEST(GradientCheck, HoldsDropoutMasksFixed) {
  const GradientReport report =
      check_gradients(input(6) | dropout(0.3) | linear(8) | dropout(0.5), {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(GradientCheck, LeavesStateUntouched) {
  const auto drifting = [](Scope& self, Value x) {
    const Variable calls = self.state("calls", Tensor::full({}, 1, DType::f64));
    calls.assign(calls + 1);
    return x * calls;
  };
  const GradientReport report = check_gradients(input(3) | drifting, {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(GradientCheck, ChecksOnlyTheParametersBehindIndices) {
  const auto lookup = [](Scope& self, Value x) {
    return index_select(self.parameter("table", {4, 2}, uniform(-1, 1)), 0, reshape(x, {-1}));
  };
  const GradientReport report = check_gradients(input<int>(1) | lookup, {.device = device});
  EXPECT_TRUE(report) << report;
  EXPECT_EQ(report.entries.size(), 1);
}

TEST(GradientCheck, RefusesToCheckNothing) {
  const Device device = Device::cpu();
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.device = device, .batch = 0}); }, {"batch"}));
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.device = device, .step = 0}); }, {"step"}));
  EXPECT_TRUE(
      throws([&] { check_gradients(input<int>(3) | identity(), {.device = device}); }, {"parameter"}));
}

}  // namespace
}  // namespace lamina::test
