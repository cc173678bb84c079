#include "tests/plan/figures.hpp"
#include "tests/plan/threads.hpp"

namespace lamina::test::recomputed_test {
namespace {

constexpr auto kept = [](const auto& block) { return block; };
constexpr auto dropped = [](const auto& block) { return recomputed(block); };

/// The weights and the state after three steps.
Snapshot trained(const Model& model, const Tensor& x, bool plain) {
  Optimizer sgd(Sgd{.rate = 0.1, .momentum = 0.5}, model);
  const auto learn = [&](Value in) {
    divide_among_ranks({in});
    sgd.minimize(mean(square(model(in) - 1)));
  };
  Step step(learn, {.device = model.device(), .plain = plain});
  for (int count = 0; count < 3; ++count) step(x);
  return snapshot(model);
}

/// A GPU's plan takes a long sum, such as a bias's gradient, in the order of the kernel that it fuses into.
/// So where there are such sums, the bits are compared in its plain mode.
void expect_same_training(Device device, bool has_long_sums, const auto& network_with) {
  for (const Precision precision : {Precision::f32, Precision::bf16}) {
    const ModelOptions options{.device = device, .precision = precision, .seed = 3};
    const Tensor x = random_tensor(network_with(kept).input.shape.inserted(0, 6), 1, DType::f32);
    const bool plain = has_long_sums && device.is_cuda();
    EXPECT_TRUE(same(trained(Model(network_with(dropped), options), x, plain),
                     trained(Model(network_with(kept), options), x, plain)));
  }
}

DEVICE_TEST(Recomputed, GivesAFusedStepTheSameBits) {
  expect_same_training(device, false, [](const auto& wrap) {
    const auto convolve = conv2d(8, 3, {.padding = 1, .bias = false});
    return input(8, 6, 6) | repeat(2, wrap(residual(convolve | gelu() | dropout(0.2) | convolve))) |
           flatten() | linear(4, {.bias = false});
  });
}

DEVICE_TEST(Recomputed, KeepsPathsDropoutRunningStatisticsAndBits) {
  expect_same_training(device, true, [](const auto& wrap) {
    return input(3, 8, 8) | wrap(conv2d(8, 3) | batch_norm() | relu() | dropout(0.3)) |
           repeat(2, wrap(residual(conv2d(8, 3, {.padding = 1}) | wrap(tanh()) | dropout(0.2)))) |
           wrap(named("pool", max_pool2d(2))) | flatten() | wrap(linear(4));
  });
}

DEVICE_TEST(Recomputed, TakesAttentionAndLoops) {
  expect_same_training(device, true, [](const auto& wrap) {
    return input(5, 16) | repeat(2, wrap(transformer_block(2, {.hidden = 24}))) | wrap(lstm(8) | linear(8)) |
           linear(3);
  });
}

DEVICE_TEST(Recomputed, RunsInsideALoop) {
  expect_same_training(device, false, [](const auto& wrap) {
    return input(4, 8) |
           as_layer([cell = wrap(linear(16) | tanh() | dropout(0.2) | linear(8))](Scope& self, Value x) {
             const auto turn = [&](const std::vector<Value>& state, const std::vector<Value>& step) {
               return Turn{{cast(self.apply("cell", cell, state[0] + step[0]), DType::f32)}, {}};
             };
             return scan(turn, {select(x, 1, 0)}, {x}, {.axis = 1}).carry[0];
           });
  });
}

DEVICE_TEST(Recomputed, GradientsOfGradientsAreRight) {
  const auto penalty = [&](const auto& wrap) {
    const Model model(input(3) | wrap(linear(5) | tanh() | linear(4) | sigmoid()) | linear(1),
                      {.device = device, .precision = Precision::f64, .seed = 1});
    const auto slope_of_slope = [&](Value x) { return gradient(sum(square(gradient(sum(model(x)), x))), x); };
    return run_once(device, slope_of_slope, random_tensor({4, 3}, 2))[0];
  };
  EXPECT_TRUE(near(penalty(dropped), penalty(kept)));
}

TEST(Recomputed, ADeepNetworkNeedsAFractionOfTheArena) {
  const auto arena = [](const auto& wrap) {
    const auto block = residual(layer_norm() | linear(256) | gelu() | dropout(0.1) | linear(64));
    const Model model(input(64) | repeat(16, wrap(block)) | linear(10), {.device = Device::cpu()});
    return make_plan(training_graph(model, Sgd{}, 4096), detail::backend(Device::cpu()).target(), {})
        .arena_bytes;
  };
  // On one thread the weight gradients take the update as their epilogue.
  for (const int count : {1, 2}) {
    const Threads threads(count);
    EXPECT_LT(4 * arena(dropped), arena(kept)) << count;
  }
}

}  // namespace
}  // namespace lamina::test::recomputed_test
