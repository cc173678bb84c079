#include <limits>
#include <optional>
#include <random>

#include "tests/support.hpp"

namespace lamina::test::incremental_test {
namespace {

constexpr auto network = input(5, 8) | flatten() | linear(6) | batch_norm() | sigmoid() | linear(2);

/// Makes the same seeded changes to `incremental` and to `sample`.
void wander(Incremental& incremental, std::vector<double>& sample, int updates, int longest) {
  std::mt19937 random(updates);
  for (int i = 0; i < updates; ++i) {
    std::vector<Incremental::Change> changes(random() % (longest + 1));
    for (auto& [index, amount] : changes) {
      index = static_cast<std::int64_t>(random() % sample.size());
      amount = std::uniform_real_distribution<double>(-1, 1)(random) - sample[index];
      sample[index] += amount;
    }
    incremental.update(changes);
  }
}

DEVICE_TEST(Incremental, EqualsTheFullPass) {
  for (const Precision precision : {Precision::f64, Precision::f32, Precision::bf16, Precision::f16}) {
    const Model model(network, {.device = device, .precision = precision});
    Incremental incremental(model);
    EXPECT_TRUE(
        near(incremental.output(), model.predict(Tensor::full({1, 5, 8}, 0)), tolerance_of(precision)));
    const Tensor start = random_tensor({5, 8}, 1);
    incremental.reset(start);
    std::vector<double> sample = start.to_vector<double>();
    for (int round = 1; round <= 5; ++round) {
      wander(incremental, sample, round, 60);
      EXPECT_TRUE(
          near(incremental.output(), model.predict(tensor_of({1, 5, 8}, sample)), tolerance_of(precision)));
    }
  }
}

DEVICE_TEST(Incremental, DoesNotDrift) {
  const Model model(input(40) | linear(6), {.device = device});
  Incremental incremental(model);
  std::vector<double> sample(40);
  wander(incremental, sample, 20000, 4);
  const Tensor wandered = incremental.output();
  // Float sums would be off by some 100 roundings by now.
  EXPECT_TRUE(near(wandered, model.predict(tensor_of({1, 40}, sample)), 1e-6));
  incremental.reset(tensor_of({1, 40}, sample));
  EXPECT_TRUE(near(wandered, incremental.output(), 0x1p-23));
}

DEVICE_TEST(Incremental, FollowsNewWeightsAfterAResetAndOutlivesItsModel) {
  std::optional<Model> model(std::in_place, input(2) | linear(1), ModelOptions{.device = device});
  model->parameter("0.weight").set(3);
  Incremental incremental(*model);
  incremental.update({{0, 1}, {1, 2}, {0, 1}});
  model->parameter("0.weight").set(10);
  incremental.update({{0, 3}});
  model->parameter("0.bias").set(0.5);
  model.reset();
  EXPECT_EQ(incremental.output().item(), 21.5);
  incremental.reset(list_of({5, 2}));
  EXPECT_EQ(incremental.output().item(), 70.5);
}

DEVICE_TEST(Incremental, BadChangesChangeNothing) {
  Incremental incremental(Model(input(40) | linear(6), {.device = device}));
  const Tensor before = incremental.output();
  EXPECT_TRUE(throws([&] { incremental.update({{1, 1}, {40, 1}}); }, {"40", "39"}));
  EXPECT_TRUE(throws([&] { incremental.update({{1, 1}, {-1, 1}}); }, {"-1"}));
  EXPECT_TRUE(
      throws([&] { incremental.update({{1, std::numeric_limits<double>::infinity()}}); }, {"finite"}));
  EXPECT_TRUE(throws([&] { incremental.reset(Tensor::full({2, 20}, 1)); }, {"[40]", "[2, 20]"}));
  EXPECT_TRUE(same(incremental.output(), before));
}

TEST(Incremental, RefusesOtherModels) {
  const auto refused = [](const auto& layers, const std::string& reason) {
    return throws([&] { const Incremental incremental(Model(layers, {.device = Device::cpu()})); }, {reason});
  };
  EXPECT_TRUE(refused(input(4) | relu() | linear(2), "layer \"0\""));
  EXPECT_TRUE(refused(input(3, 4) | linear(2), "whole sample"));
  EXPECT_TRUE(refused(input(1, 3, 3) | conv2d(2, 3), "must be linear"));
  EXPECT_TRUE(refused(input(4) | residual(linear(4)), "nowhere else"));
  EXPECT_TRUE(refused(input(4) | identity(), "nowhere else"));
  EXPECT_TRUE(refused(input<int>(4) | linear(2), "one real input"));
}

}  // namespace
}  // namespace lamina::test::incremental_test
