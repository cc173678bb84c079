#include "tests/support.hpp"

namespace lamina::test::gradient_test {
namespace {

DEVICE_TEST(Gradient, Nests) {
  const auto derivatives = [](Value x) {
    const Value first = gradient(pow(x, 4), x);
    const Value second = gradient(first, x);
    return cat({first, second, gradient(second, x)}, 0);
  };
  EXPECT_TRUE(near(run_once(device, derivatives, list_of({3})), list_of({108, 108, 72})));
}

/// Holds the second derivatives of `network` against finite differences, as a gradient penalty needs them.
template <class Layers>
void expect_right_second_derivatives(Device device, const Network<Layers>& network) {
  const auto slope = [&](Scope& self, Value x) {
    return gradient(sum(sin(self.apply("inner", network.layers, x))), x);
  };
  const GradientReport report = check_gradients(network.input | slope, {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(Gradient, OfEluAtZeroIsPyTorchs) {
  const auto derivatives = [](Value x) {
    const Value slope = gradient(sum(elu(x, 0.5)), x);
    return cat({slope, gradient(sum(slope), x)}, 0);
  };
  EXPECT_TRUE(same(run_once(device, derivatives, list_of({0, 1})), list_of({0.5, 1, 0, 0})));
}

DEVICE_TEST(Gradient, NestsThroughDenseLayers) {
  expect_right_second_derivatives(device, input(4) | linear(3) | batch_norm() | sigmoid() | linear(2));
}

DEVICE_TEST(Gradient, NestsThroughConvolutionAndPooling) {
  expect_right_second_derivatives(
      device, input(2, 5, 6) | conv2d(2, 3, {.stride = {1, 2}, .padding = 1}) | max_pool2d(2, {.stride = 1}));
}

DEVICE_TEST(Gradient, NestsThroughShapeOps) {
  const auto layer = [](Scope&, Value x) {
    const Value picked = index_select(pad(x, 1, 1, 0), 1, abs(arange(4) - 2));
    return softmax(cat({picked, slice(x, 1, 0, 4, 3)}, 1), 1);
  };
  expect_right_second_derivatives(device, input(4) | layer);
}

DEVICE_TEST(Gradient, ReachesTheGradientOfAWeight) {
  const auto slope = [](Scope& self, Value x) {
    const Value weight = self.parameter("weight", {2, 2, 2}, uniform(-1, 1));
    return gradient(sum(sin(convolution(x, weight, {.stride = 2}))), weight);
  };
  const GradientReport report = check_gradients(input(2, 5) | slope, {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(Gradient, IsZeroWithoutAPath) {
  const auto slopes = [](Value x, Value unused) {
    const Value y = sum(x * detach(x)) + sum(cast(unused > 0, DType::f64));
    return gradients(y, {x, unused, x});
  };
  const Results results = run_once(device, slopes, list_of({2, 3}), tensor_of({1, 2}, {4, 5}));
  EXPECT_TRUE(same(results[0], list_of({2, 3})));
  EXPECT_TRUE(same(results[1], tensor_of({1, 2}, {0, 0})));
  EXPECT_TRUE(same(results[2], list_of({2, 3})));
}

DEVICE_TEST(Gradient, CanStopAtAnIntermediateValue) {
  const auto slopes = [](Value x) {
    const Value middle = 3 * x;
    return cat(gradients(sum(square(middle)), {middle, x}), 0);
  };
  EXPECT_TRUE(same(run_once(device, slopes, list_of({2})), list_of({12, 36})));
}

DEVICE_TEST(Gradient, TellsEqualExpressionsApart) {
  const auto slope = [](Value x) {
    const Value first = 2 * x;
    const Value second = 2 * x;
    return gradient(sum(first + 10 * second), first);
  };
  EXPECT_TRUE(same(run_once(device, slope, list_of({5})), list_of({1})));
}

}  // namespace
}  // namespace lamina::test::gradient_test
