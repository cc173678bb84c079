#include "tests/training/planted_bugs.hpp"

#include <cmath>

namespace lamina::test::planted_bugs_test {
namespace {

using Index = std::vector<std::int64_t>;

CustomOp planted_op(Bug bug, std::int64_t victim, bool backward) {
  const auto describe = [=](const OpCall& call) {
    const Shape wide = backward ? call.output_shape() : call.input_shape(0);
    return Planted{bug,
                   victim,
                   backward,
                   wide[0],
                   wide[1],
                   (wide[1] + 1) / 2,
                   call.input<double>(0).data(),
                   call.output<double>().data()};
  };
  return {.name = "planted",
          .cpu =
              [=](const OpCall& call) {
                const Planted work = describe(call);
                for (std::int64_t row = 0; row < work.rows; ++row) work.run_row(row);
              },
          .cuda = [=](const OpCall& call) { launch_planted(describe(call), call.stream()); }};
}

Value planted(Value x, Bug bug, std::int64_t victim) {
  CustomOp op = planted_op(bug, victim, false);
  op.gradient = [=](const std::vector<Value>& inputs, Value, Value upstream) {
    return std::vector{planted_op(bug, victim, true)({upstream}, inputs[0].shape(), DType::f64)};
  };
  return op({x}, {x.shape()[0], (x.shape()[1] + 1) / 2}, DType::f64);
}

/// Checks a layer whose parameter goes through the op and then a ReLU.
GradientReport check(Device device, Bug bug, const Shape& shape = {3, 6}, std::int64_t victim = 0) {
  const auto layer = [&](Scope& self, Value x) {
    const Value y = planted(self.parameter("table", shape, uniform(-1, 1)), bug, victim);
    return (y + relu(y)) * x;
  };
  return check_gradients(input(1, 1) | layer, {.device = device, .batch = 1});
}

/// The parameter's entry, which must be the only one to fail.
GradientEntry culprit(const GradientReport& report) {
  EXPECT_FALSE(report);
  EXPECT_TRUE(report.entries.at(0).passed) << report;
  const GradientEntry& entry = report.entries.at(1);
  EXPECT_EQ(entry.name, "0.table");
  EXPECT_TRUE(entry.wrong) << report;
  return entry;
}

DEVICE_TEST(PlantedBugs, TheRightOpPasses) {
  for (const Shape& shape : {Shape{3, 6}, Shape{60, 200}}) {
    const GradientReport report = check(device, Bug::none, shape);
    EXPECT_TRUE(report);
    EXPECT_EQ(report.entries.at(1).verified, shape.size());
  }
}

DEVICE_TEST(PlantedBugs, AGradientATenthOfAPercentOff) {
  const GradientEntry entry = culprit(check(device, Bug::slightly_off));
  EXPECT_NEAR(entry.backprop / entry.numeric, 1.001, 1e-7);
}

DEVICE_TEST(PlantedBugs, OneWrongElement) {
  EXPECT_EQ(culprit(check(device, Bug::one_element, {3, 6}, 10)).index, (Index{1, 4}));
}

DEVICE_TEST(PlantedBugs, OneWrongElementOfALargeParameter) {
  for (const std::int64_t victim : {0, 7312, 11998}) {
    const GradientEntry entry = culprit(check(device, Bug::one_element, {60, 200}, victim));
    EXPECT_EQ(entry.index, (Index{victim / 200, victim % 200}));
    EXPECT_NEAR(entry.backprop / entry.numeric, 1.001, 1e-6);
  }
}

DEVICE_TEST(PlantedBugs, TwoErrorsThatSumToZero) {
  const GradientEntry entry = culprit(check(device, Bug::swaps_two, {60, 200}, 4321));
  EXPECT_TRUE(entry.index == (Index{21, 121}) || entry.index == (Index{21, 122}));
}

DEVICE_TEST(PlantedBugs, AnUnwrittenElementOfTheGradient) {
  EXPECT_EQ(culprit(check(device, Bug::skips_gradient, {3, 6}, 17)).index, (Index{2, 5}));
  const GradientEntry entry = culprit(check(device, Bug::skips_gradient, {60, 200}, 9001));
  EXPECT_EQ(entry.index, (Index{45, 1}));
  EXPECT_TRUE(std::isnan(entry.backprop));
}

DEVICE_TEST(PlantedBugs, AnUnwrittenElementOfTheOutput) {
  const GradientReport report = check(device, Bug::skips_output, {3, 6}, 5);
  EXPECT_FALSE(report);
  EXPECT_EQ(report.entries.at(0).name, "output");
  EXPECT_EQ(report.entries.at(0).index, (Index{0, 1, 2}));
}

DEVICE_TEST(PlantedBugs, OverwritingWhereItShouldAccumulate) {
  // Only these columns lie in two windows.
  const std::int64_t column = culprit(check(device, Bug::overwrites)).index.at(1);
  EXPECT_TRUE(column == 1 || column == 3) << column;
}

DEVICE_TEST(PlantedBugs, AccumulatingWhereItShouldOverwrite) {
  EXPECT_TRUE(std::isnan(culprit(check(device, Bug::never_clears)).backprop));
}

DEVICE_TEST(PlantedBugs, AStridedGradientThatIgnoresTheRemainder) {
  EXPECT_TRUE(check(device, Bug::ignores_remainder, {3, 5}));
  const GradientEntry entry = culprit(check(device, Bug::ignores_remainder, {3, 6}));
  EXPECT_EQ(entry.index.at(1), 5);
  EXPECT_EQ(entry.backprop, 0);
}

}  // namespace
}  // namespace lamina::test::planted_bugs_test
