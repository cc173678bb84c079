// Small inputs on which other frameworks have gone wrong.

#include <algorithm>
#include <cmath>

#include "tests/support.hpp"

namespace lamina::test::numerics_test {
namespace {

DEVICE_TEST(Numerics, CrossEntropyOfExtremeLogits) {
  const auto both = [](Value logits, Value labels) {
    const Value loss = cross_entropy(logits, labels);
    return std::pair(loss, gradient(loss, logits));
  };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Results results =
        run_once(device, both, tensor_of({1, 3}, {-431, 279, 427}, dtype), list_of({0}, DType::i32));
    EXPECT_EQ(results[0].item(), 858);
    EXPECT_TRUE(near(results[1], tensor_of({1, 3}, {-1, 0, 1})));
  }
}

DEVICE_TEST(Numerics, CrossEntropyIgnoresAMaskedClass) {
  const auto loss = [](Value logits, Value labels) { return cross_entropy(logits, labels); };
  EXPECT_DOUBLE_EQ(
      run_once(device, loss, tensor_of({1, 3}, {0, -HUGE_VAL, 0}), list_of({0}, DType::u8)).item(),
      std::log(2));
}

DEVICE_TEST(Numerics, RunningVarianceIsUnbiased) {
  const Model model(input(1) | batch_norm(), {.device = device});
  run_once(device, [&](Value x) { return model(x); }, tensor_of({4, 1}, {1, 2, 3, 4}));
  EXPECT_FLOAT_EQ(model.parameter("0.running_mean").item(), 0.25);
  EXPECT_FLOAT_EQ(model.parameter("0.running_var").item(), 0.9 + 0.1 * 5 / 3);
  EXPECT_EQ(model.parameter("0.num_batches_tracked").item(), 1);
}

DEVICE_TEST(Numerics, BatchNormOfAConstantChannelIsZero) {
  const Model model(input(1, 7, 9) | batch_norm(), {.device = device});
  const Results y = run_once(device, [&](Value x) { return model(x); }, Tensor::full({5, 1, 7, 9}, 100));
  for (const double value : y.to_vector<double>()) ASSERT_NEAR(value, 0, 2e-4);
}

DEVICE_TEST(Numerics, BatchNormKeepsASmallVarianceBesideALargeMean) {
  const Model model(input(1) | batch_norm(), {.device = device});
  const Results y = run_once(device, [&](Value x) { return model(x); }, tensor_of({2, 1}, {9999, 10001}));
  const double scaled = 1 / std::sqrt(1 + 1e-5);
  EXPECT_TRUE(near(y, tensor_of({2, 1}, {-scaled, scaled}), tolerance_of(Precision::f32)));
}

DEVICE_TEST(Numerics, BatchNormOfOneRowUsesTheRunningStatistics) {
  const Model model(input(2) | batch_norm({.epsilon = 1}), {.device = device});
  model.parameter("0.running_mean").set(1);
  model.parameter("0.running_var").set(3);
  const Snapshot before = snapshot(model);
  const Results y = run_once(device, [&](Value x) { return model(x); }, tensor_of({1, 2}, {3, 7}));
  EXPECT_TRUE(near(y, tensor_of({1, 2}, {1, 3}), tolerance_of(Precision::f32)));
  EXPECT_TRUE(same(snapshot(model), before));
}

DEVICE_TEST(Numerics, BatchNormSurvivesALastBatchOfOne) {
  Model model(input(3) | batch_norm() | linear(1), {.device = device});
  const Dataset data(random_tensor({101, 3}, 1), random_tensor({101, 1}, 2));
  fit(model, data, mse(), Sgd{.rate = 0.01}, {.batch = 10, .progress = false});
  EXPECT_EQ(model.parameter("0.num_batches_tracked").item(), 10);
  for (const auto& [path, tensor] : snapshot(model)) {
    for (const double value : tensor.to_vector<double>()) EXPECT_TRUE(std::isfinite(value)) << path;
  }
}

DEVICE_TEST(Numerics, TheFirstTieInAPoolGetsTheGradient) {
  const auto slope = [](Value x) { return gradient(sum(max_pool(x, 2)), x); };
  EXPECT_TRUE(same(run_once(device, slope, tensor_of({1, 1, 2, 2}, {1, 2, 2, 2})),
                   tensor_of({1, 1, 2, 2}, {0, 1, 0, 0})));
}

DEVICE_TEST(Numerics, TheFirstTieInAGlobalOrAdaptivePoolGetsTheGradient) {
  const Model model(input(1, 5) | concat(global_max_pool(), adaptive_max_pool(3) | flatten()),
                    {.device = device});
  const auto slope = [&](Value x) { return gradient(sum(model(x)), x); };
  EXPECT_TRUE(same(run_once(device, slope, tensor_of({1, 1, 5}, {1, 2, 2, 2, 2})),
                   tensor_of({1, 1, 5}, {0, 3, 0, 1, 0})));
}

DEVICE_TEST(Numerics, AnAdaptiveAverageKeepsAnInfinity) {
  const Model model(input(1, 5) | adaptive_avg_pool(3), {.device = device});
  EXPECT_TRUE(near(model.predict(tensor_of({1, 1, 5}, {1, 3, 2, 1, HUGE_VAL})),
                   tensor_of({1, 1, 3}, {2, 2, HUGE_VAL}), tolerance_of(Precision::f32)));
}

DEVICE_TEST(Numerics, ActivationsAtTheirKinksAndFarOut) {
  const auto both = [](Value x) {
    std::vector<Value> found;
    for (const Value y : {leaky_relu(x, 0.5), clipped_relu(x), elu(x, 2), softplus(x), silu(x), gelu(x),
                          gelu(x, {.approximate = true})}) {
      found.push_back(cat({y, gradient(sum(y), x)}, 0));
    }
    return found;
  };
  const Results results = run_once(device, both, list_of({-1024, 0, 1024}, DType::f32));
  EXPECT_TRUE(same(results[0], list_of({-512, 0, 1024, 0.5, 0.5, 1})));
  EXPECT_TRUE(same(results[1], list_of({0, 0, 6, 0, 0, 0})));
  EXPECT_TRUE(same(results[2], list_of({-2, 0, 1024, 0, 2, 1})));
  EXPECT_TRUE(near(results[3], list_of({0, std::log(2), 1024, 0, 0.5, 1}), 1e-9));
  for (int i = 4; i < 7; ++i) EXPECT_TRUE(same(results[i], list_of({0, 0, 1024, 0, 0.5, 1}))) << i;
  const auto at_ceiling = [](Value x) { return gradient(sum(clipped_relu(x)), x); };
  EXPECT_TRUE(same(run_once(device, at_ceiling, list_of({5, 6})), list_of({1, 0})));
}

DEVICE_TEST(Numerics, LayerNormKeepsASmallVarianceBesideALargeMean) {
  const Model model(input(2) | layer_norm(), {.device = device});
  const double scaled = 1 / std::sqrt(1 + 1e-5);
  EXPECT_TRUE(near(model.predict(tensor_of({2, 2}, {9999, 10001, 100, 100})),
                   tensor_of({2, 2}, {-scaled, scaled, 0, 0}), tolerance_of(Precision::f32)));
}

TEST(Numerics, LayersKeepBf16) {
  const auto probe = [](Scope& self, Value x) {
    x = self.apply("layers",
                   linear(4) | gelu() | elu() | layer_norm() | rms_norm() | group_norm(2) | learned_scale() |
                       learned_bias() | upsample(2, {.mode = Interpolation::linear}) | avg_pool1d(2) |
                       adaptive_avg_pool(3),
                   x);
    EXPECT_EQ(x.dtype(), DType::bf16);
    EXPECT_EQ(self.apply("lstm", lstm(2), x).dtype(), DType::bf16);
    return x;
  };
  const Model model(input(2, 3) | probe, {.device = Device::cpu(), .precision = Precision::bf16});
}

TEST(Numerics, FirstWeightsArePyTorchs) {
  const Model model(input<int>(2) | embedding(50, 24, {.padding_index = 1}) | multi_head_attention(2) |
                        gru(16) | conv_transpose1d(25, 4),
                    {.device = Device::cpu(), .seed = 1});
  const auto largest = [&](const char* path) {
    double found = 0;
    for (const double value : model.parameter(path).to_vector<double>())
      found = std::max(found, std::abs(value));
    return found;
  };
  const std::vector<double> table = model.parameter("0.weight").to_vector<double>();
  EXPECT_EQ(std::count(table.begin() + 24, table.begin() + 48, 0), 24);
  EXPECT_EQ(std::ranges::count(table, 0), 24);
  EXPECT_GT(largest("0.weight"), 2.5);
  EXPECT_NEAR(largest("1.in_proj_weight"), std::sqrt(6.0 / (24 + 72)), 0.01);
  EXPECT_EQ(largest("1.in_proj_bias") + largest("1.out_proj.bias"), 0);
  EXPECT_NEAR(largest("2.weight_ih_l0"), 1 / std::sqrt(16), 0.01);
  EXPECT_NEAR(largest("3.weight"), 1 / std::sqrt(25 * 4), 0.01);
}

DEVICE_TEST(Numerics, SamePaddingOfAnEvenKernelGoesAtTheEnd) {
  const auto convolve = [](Value x) {
    return convolution(x, full({1, 1, 2, 2}, 1, DType::f64), {.padding = "same"});
  };
  EXPECT_TRUE(same(run_once(device, convolve, tensor_of({1, 1, 2, 2}, {1, 2, 3, 4})),
                   tensor_of({1, 1, 2, 2}, {10, 6, 7, 4})));
}

DEVICE_TEST(Numerics, AStridedGradientZeroesTheRemainder) {
  const auto slope = [](Value x) {
    return gradient(sum(convolution(x, full({1, 1, 3, 3}, 1), {.stride = 2})), x);
  };
  const std::array reads{1, 1, 2, 1, 1, 0};
  std::vector<double> expected(36);
  for (int i = 0; i < 36; ++i) expected[i] = reads.at(i / 6) * reads.at(i % 6);
  EXPECT_TRUE(
      same(run_once(device, slope, Tensor::full({1, 1, 6, 6}, 1)), tensor_of({1, 1, 6, 6}, expected)));
}

DEVICE_TEST(Numerics, AStridedGradientAddsOverlaps) {
  const auto slope = [](Value x, Value weight, Value upstream) {
    return gradient(sum(convolution(x, weight, {.stride = 2}) * upstream), x);
  };
  EXPECT_TRUE(same(run_once(device, slope, random_tensor({1, 1, 5}, 1), tensor_of({1, 1, 3}, {1, 2, 3}),
                            list_of({10, 100})),
                   tensor_of({1, 1, 5}, {10, 20, 130, 200, 300})));
}

DEVICE_TEST(Numerics, AWeightUsedTwiceIsUpdatedOnce) {
  const auto twice = [](Scope& self, Value x) {
    return self.apply("a", linear(1, {.bias = false}), self.apply("a", linear(1, {.bias = false}), x));
  };
  const Model model(inputs(input(1)), twice, {.device = device});
  ASSERT_EQ(model.parameters().size(), 1);
  const Variable weight = model.parameter("a.weight");
  weight.set(3);
  Optimizer sgd(Sgd{.rate = 0.125, .momentum = 0.5}, model);
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  step(Tensor::full({1, 1}, 2));
  EXPECT_EQ(weight.item(), 3 - 0.125 * 12);
  step(Tensor::full({1, 1}, 2));
  EXPECT_EQ(weight.item(), 1.5 - 0.125 * (0.5 * 12 + 6));
}

DEVICE_TEST(Numerics, AdamsFirstStepIsTheRateInEveryTensor) {
  const std::vector weights{Variable(Tensor::full({3}, 0)), Variable(Tensor::full({2, 2}, 0)),
                            Variable(Tensor::full({}, 0))};
  Optimizer adam(Adam{}, weights);
  run_once(device, [&] { adam.minimize(sum(weights[0]) + sum(weights[1]) + weights[2]); });
  for (const Variable& weight : weights) {
    EXPECT_TRUE(near(weight.tensor(), Tensor::full(weight.shape(), -0.001), tolerance_of(Precision::f32)));
  }
}

}  // namespace
}  // namespace lamina::test::numerics_test
