#include <algorithm>
#include <cmath>

#include "tests/support.hpp"

namespace lamina::test::dropout_test {
namespace {

constexpr std::int64_t count = 20000;

/// Expects `found` of `count` independent trials to be within five standard deviations of `chance`.
void expect_share(std::int64_t found, double chance) {
  EXPECT_NEAR(found, count * chance, 5 * std::sqrt(count * chance * (1 - chance)));
}

DEVICE_TEST(Dropout, DropsItsShareAndScalesTheRest) {
  const Model model(input(count / 4) | dropout(0.75), {.device = device, .seed = 1});
  const auto both = [&](Value x) {
    const Value y = model(x);
    return std::pair(y, gradient(sum(y), x));
  };
  const Results results = run_once(device, both, Tensor::full({4, count / 4}, 1));
  const std::vector<float> y = results[0].to_vector<float>();
  expect_share(std::ranges::count(y, 0), 0.75);
  EXPECT_EQ(std::ranges::count(y, 0) + std::ranges::count(y, 4), count);
  EXPECT_TRUE(same(results[1], results[0]));
}

DEVICE_TEST(Dropout, LayersAndCallsAreIndependent) {
  const Model model(input(count) | dropout() | dropout(), {.device = device, .seed = 1});
  const Results y = run_once(device, [&](Value x) { return model(model(x)); }, Tensor::full({1, count}, 1));
  expect_share(std::ranges::count(y.to_vector<float>(), 16), 1.0 / 16);
}

DEVICE_TEST(Dropout, RatesOfZeroAndOne) {
  const Model model(input(3) | concat(dropout(0), dropout(1)), {.device = device});
  EXPECT_TRUE(same(run_once(
                       device, [&](Value x) { return model(x); }, tensor_of({1, 3}, {1, 2, 3})),
                   tensor_of({1, 6}, {1, 2, 3, 0, 0, 0})));
}

DEVICE_TEST(Dropout, MasksFollowTheSeedAlone) {
  const auto mask = [](Device where, std::uint64_t seed) -> Tensor {
    const Model model(input(3, 4, 5) | dropout(), {.device = where, .seed = seed});
    return run_once(where, [&](Value x) { return model(x); }, Tensor::full({2, 3, 4, 5}, 1));
  };
  EXPECT_TRUE(same(mask(device, 1), mask(Device::cpu(), 1)));
  EXPECT_FALSE(same(mask(device, 1), mask(device, 2)));
}

DEVICE_TEST(Dropout, ChannelsGoAsAWhole) {
  const Model model(input(count / 4, 3) | channel_dropout(0.75), {.device = device, .seed = 1});
  const std::vector<float> y =
      run_once(
          device, [&](Value x) { return model(x); }, Tensor::full({4, count / 4, 3}, 1))
          .to_vector<float>();
  for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i], y[i - i % 3]);
  expect_share(std::ranges::count(y, 4) / 3, 0.25);
}

DEVICE_TEST(Dropout, ReachesInsideSequenceLayers) {
  const Tensor x = random_tensor({2, 2, 4}, 1, DType::f32);
  const auto trained = [&](const Model& model) { return Step([&](Value in) { return model(in); }); };
  const Model attends(input(2, 4) | multi_head_attention(2, {.dropout = 0.5}), {.device = device});
  EXPECT_FALSE(near(trained(attends)(x), attends.predict(x), 0.01));
  // With everything dropped, only a block's shortcuts are left, and a second layer never sees the input.
  const Model block(input(2, 4) | transformer_block(2, {.hidden = 4, .dropout = 1, .norm_first = true}),
                    {.device = device});
  EXPECT_TRUE(same(trained(block)(x), x));
  const Model stack(input(2, 4) | gru(2, {.layers = 2, .dropout = 1}), {.device = device});
  Step step = trained(stack);
  EXPECT_TRUE(same(step(x), step(random_tensor({2, 2, 4}, 2, DType::f32))));
  EXPECT_FALSE(near(step(x), stack.predict(x), 0.01));
}

}  // namespace
}  // namespace lamina::test::dropout_test
