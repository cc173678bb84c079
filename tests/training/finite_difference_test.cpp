#include <cmath>
#include <limits>

#include "tests/support.hpp"

namespace lamina::test::finite_difference_test {
namespace {

Value rosenbrock(Value x) {
  const Value head = slice(x, 1, 0, -1);
  const Value tail = slice(x, 1, 1, x.shape()[1]);
  return sum(100 * square(tail - square(head)) + square(1 - head), 1);
}

Tensor rosenbrock_gradient(const Tensor& points) {
  const std::vector<double> x = points.to_vector<double>();
  const std::size_t width = points.shape()[1];
  std::vector<double> slopes(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (i % width == width - 1) continue;
    const double gap = x[i + 1] - x[i] * x[i];
    slopes[i] += -400 * x[i] * gap - 2 * (1 - x[i]);
    slopes[i + 1] += 200 * gap;
  }
  return tensor_of(points.shape(), slopes);
}

DEVICE_TEST(FiniteDifference, FindsRosenbrocksGradient) {
  for (const auto& [dtype, epsilon] : {std::pair(DType::f64, 0x1p-52), {DType::f32, 0x1p-23}}) {
    const Tensor points = random_tensor({50, 5}, 1, dtype);
    for (const auto& [stencil, order] :
         {std::pair(Stencil::forward, 1.0), {Stencil::central, 2.0}, {Stencil::five_point, 4.0}}) {
      const Tensor found = finite_difference(rosenbrock, points, {.stencil = stencil, .device = device});
      EXPECT_EQ(found.dtype(), dtype);
      EXPECT_EQ(found.device(), device);
      // The best that a stencil of this order can do.
      EXPECT_TRUE(near(found, rosenbrock_gradient(points), 8 * std::pow(epsilon, order / (order + 1))))
          << order;
    }
  }
}

DEVICE_TEST(FiniteDifference, HasEachStencilsTruncationError) {
  const auto fifth_power = [](Value x) { return x * square(square(x)); };
  const auto slope = [&](Stencil stencil) {
    return finite_difference(fifth_power, list_of({1}), {.stencil = stencil, .step = 0.5, .device = device})
        .item();
  };
  EXPECT_EQ(slope(Stencil::forward), (7.59375 - 1) / 0.5);
  EXPECT_EQ(slope(Stencil::central), 7.59375 - 0.03125);
  EXPECT_EQ(slope(Stencil::five_point), 5 - 4 * 0.0625);
}

DEVICE_TEST(FiniteDifference, ScalesTheStepToEachCoordinate) {
  // The forward slope of a square is 2 x + step.
  const Tensor points = list_of({0, 0.5, -8, 0x1p40});
  const Tensor found = finite_difference([](Value x) { return square(x); }, points,
                                         {.stencil = Stencil::forward, .step = 0.25, .device = device});
  EXPECT_TRUE(same(found, list_of({0.25, 1.25, -14, 0x1p41 + 0x1p38})));
}

DEVICE_TEST(FiniteDifference, DividesByTheDistanceReallyMoved) {
  const Tensor points = list_of({0.7, -1.3, 3.1, 1e7 / 3}, DType::f32);
  for (const Stencil stencil : {Stencil::forward, Stencil::central}) {
    const Tensor found = finite_difference([](Value x) { return x; }, points,
                                           {.stencil = stencil, .step = 1e-6, .device = device});
    EXPECT_TRUE(same(found, list_of({1, 1, 1, 1})));
  }
}

DEVICE_TEST(FiniteDifference, ReusesKnownValues) {
  std::int64_t evaluated = 0;
  const auto total = [&](Value x) {
    evaluated += x.shape()[0];
    return sum(x, 1);
  };
  // The second value is too low by 1, which adds 1 / step to its slopes.
  const Tensor found = finite_difference(
      total, tensor_of({2, 3}, {0, 1, 0, 1, 1, 1}),
      {.stencil = Stencil::forward, .step = 0.5, .values = list_of({1, 2}), .device = device});
  EXPECT_TRUE(same(found, tensor_of({2, 3}, {1, 1, 1, 3, 3, 3})));
  EXPECT_EQ(evaluated, 6);
}

DEVICE_TEST(FiniteDifference, WorksThroughManyCoordinatesInPieces) {
  const Tensor points = random_tensor({7, 401}, 2).to(device);
  std::int64_t at_once = 0;
  const Tensor found = finite_difference(
      [&](Value x) {
        at_once = x.shape()[0];
        return rosenbrock(x);
      },
      points);
  EXPECT_LT(at_once, 7 * 401);
  EXPECT_EQ(found.device(), device);
  EXPECT_TRUE(near(found, rosenbrock_gradient(points), 1e-7));
}

DEVICE_TEST(FiniteDifference, DifferentiatesAModelAndLeavesItAlone) {
  const Model model(input(2, 3) | flatten() | linear(1), {.device = device, .precision = Precision::f64});
  const Variable calls(0.0);
  const auto function = [&](Value x) {
    calls.assign(calls + 1);
    return model(x);
  };
  const Tensor found = finite_difference(function, random_tensor({1, 2, 3}, 3));
  EXPECT_TRUE(near(found, model.parameter("1.weight").tensor().reshape({1, 2, 3}), 1e-9));
  EXPECT_EQ(calls.item(), 0);
}

TEST(FiniteDifference, RefusesBadInput) {
  const Tensor points = random_tensor({4, 3}, 4);
  EXPECT_TRUE(throws([&] { finite_difference(rosenbrock, points.to(DType::i32)); }, {"f32 or f64", "i32"}));
  EXPECT_TRUE(throws([&] { finite_difference(rosenbrock, tensor_of({}, {1})); }, {"batch of points"}));
  EXPECT_TRUE(throws([&] { finite_difference(rosenbrock, tensor_of({0, 3}, {})); }, {"[0, 3]"}));
  EXPECT_TRUE(throws([&] { finite_difference({}, points); }, {"function"}));
  EXPECT_TRUE(
      throws([&] { finite_difference(rosenbrock, points, {.values = list_of({1})}); }, {"known value"}));
  EXPECT_TRUE(throws([&] { finite_difference([](Value x) { return x; }, points); }, {"one value for each"}));
  EXPECT_TRUE(throws([&] { finite_difference([](Value x) { return cast(sum(x, 1), DType::f32); }, points); },
                     {"f32", "convert"}));
  for (const double step : {0.0, -1e-3, 1e-20, 2.0, std::numeric_limits<double>::quiet_NaN()})
    EXPECT_TRUE(throws([&] { finite_difference(rosenbrock, points, {.step = step}); }, {"step"}));
}

}  // namespace
}  // namespace lamina::test::finite_difference_test
