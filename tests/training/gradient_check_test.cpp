#include <gtest/gtest-spi.h>

#include <sstream>

#include "tests/training/wrong_gradient.hpp"

namespace lamina::test::gradient_check_test {
namespace {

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

DEVICE_TEST(GradientCheck, AGainOfZeroHidesNothingBeforeIt) {
  const auto faulty = [](Scope& self, Value x) {
    return with_wrong_gradient(x, 2) * self.parameter("gain", {3}, zeros());
  };
  EXPECT_EQ(failed_names(check_gradients(input(3) | faulty, {.device = device})),
            std::vector<std::string>{"input"});
}

DEVICE_TEST(GradientCheck, TakesALayerWithSeveralInputsAndOutputs) {
  const auto faulty = [](Scope& self, Value a, Value b) {
    return std::pair(self.apply("mix", linear(2), a), a * with_wrong_gradient(b, 1.001));
  };
  const GradientReport report = check_gradients(inputs(input(3), input(3)), faulty, {.device = device});
  EXPECT_EQ(report.entries.size(), 4);
  EXPECT_EQ(failed_names(report), std::vector<std::string>{"input1"});
}

DEVICE_TEST(GradientCheck, TakesAFunctionAtTheGivenPoint) {
  const auto function = [](Value indices, Value x) { return sum(square(index_select(x, 0, indices))); };
  const Tensor x = list_of({3}, DType::f32);
  const GradientReport report =
      check_gradients(function, {list_of({0, 0}, DType::i32), x}, {.device = device});
  EXPECT_TRUE(report);
  ASSERT_EQ(report.entries.size(), 1);
  EXPECT_EQ(report.entries[0].name, "input1");
  EXPECT_EQ(report.entries[0].backprop, 12);
  EXPECT_NEAR(report.entries[0].numeric, 12, 1e-8);
  EXPECT_EQ(x.item(), 3);
}

DEVICE_TEST(GradientCheck, LeavesTheUsersModelUntouched) {
  const Model model(input(3) | batch_norm() | dropout(), {.device = device, .precision = Precision::f64});
  const Snapshot before = snapshot(model);
  EXPECT_TRUE(
      check_gradients([&](Value x) { return model(x); }, {random_tensor({5, 3}, 1)}, {.device = device}));
  EXPECT_TRUE(same(snapshot(model), before));
}

TEST(GradientCheck, ExpectTruePrintsTheReport) {
  const auto faulty = [](Value x) { return with_wrong_gradient(x, 2); };
  const GradientReport report = check_gradients(faulty, {list_of({1})}, {.device = Device::cpu()});
  EXPECT_NONFATAL_FAILURE(EXPECT_TRUE(report), "FAILED input[0]: backprop 2, finite difference 1");
}

TEST(GradientCheck, RefusesWhatItCannotCheck) {
  const Device device = Device::cpu();
  const Model floats(input(3) | linear(2), {.device = device});
  const std::vector<Tensor> x{random_tensor({2, 3}, 1)};
  EXPECT_TRUE(throws([&] { check_gradients([&](Value in) { return floats(in); }, x, {.device = device}); },
                     {"doubles", "f32"}));
  EXPECT_TRUE(throws([&] { check_gradients([](Value) {}, x, {.device = device}); }, {"returns nothing"}));
  EXPECT_TRUE(
      throws([&] { check_gradients(input(3) | relu(), Loss(), x[0], {.device = device}); }, {"loss"}));
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.tolerance = 1}); }, {"tolerance"}));
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.samples = 0}); }, {"samples"}));
}

TEST(GradientCheck, RefusesToCheckNothing) {
  const Device device = Device::cpu();
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.device = device, .batch = 0}); }, {"batch"}));
  EXPECT_TRUE(throws([&] { check_gradients(input(3) | relu(), {.device = device, .step = 0}); }, {"step"}));
  EXPECT_TRUE(
      throws([&] { check_gradients(input<int>(3) | identity(), {.device = device}); }, {"parameter"}));
}

}  // namespace
}  // namespace lamina::test::gradient_check_test
