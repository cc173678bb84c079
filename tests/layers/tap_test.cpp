#include <optional>
#include <stdexcept>

#include "tests/support.hpp"

namespace lamina::test::tap_test {
namespace {

DEVICE_TEST(Tap, GivesOwnedActivationsAndAGradientForEachBackwardPass) {
  std::vector<Tapped> seen;
  const auto keep = tap([&](const Tapped& tapped) { seen.push_back(tapped); });
  const Model model(input(1) | linear(1, {.bias = false}) | keep | linear(1, {.bias = false}),
                    {.device = device});
  model.parameter("0.weight").set(2);
  model.parameter("1.weight").set(3);
  EXPECT_TRUE(seen.empty());
  Step step([&](Value x) {
    const Value y = model(x);
    return gradient(sum(y), x) + gradient(sum(square(y)), x);
  });
  EXPECT_EQ(step(tensor_of({1, 1}, {5})).item(), 6 + 360);
  step(tensor_of({1, 1}, {1}));
  model.predict(tensor_of({1, 1}, {7}));

  ASSERT_EQ(seen.size(), 3U);
  EXPECT_EQ(seen[0].activation.device(), device);
  EXPECT_EQ(seen[0].activation.item(), 10);
  ASSERT_EQ(seen[0].gradients.size(), 2U);
  EXPECT_EQ(seen[0].gradients[0].item() + seen[0].gradients[1].item(), 3 + 180);
  EXPECT_EQ(seen[1].activation.item(), 2);
  EXPECT_EQ(seen[2].activation.item(), 14);
  EXPECT_TRUE(seen[2].gradients.empty());
}

DEVICE_TEST(Tap, ChangesNoPathAndNoResult) {
  int calls = 0;
  const auto t = tap([&](const Tapped&) { ++calls; });
  const ModelOptions options{.device = device, .precision = Precision::f64, .seed = 1};
  Model plain(input(3) | linear(4) | residual(linear(4)) |
                  concat(named("a", linear(2)), linear(2), linear(1) | relu()) | named("head", linear(2)),
              options);
  Model tapped(input(3) | t | linear(4) | t | residual(t | linear(4) | t) |
                   concat(named("a", linear(2)) | t, linear(2) | t, linear(1) | t | relu()) |
                   named("head", linear(2) | t),
               options);
  EXPECT_TRUE(same(snapshot(tapped), snapshot(plain)));
  const Dataset data(random_tensor({12, 3}, 1), random_tensor({12, 2}, 2));
  for (Model* model : {&plain, &tapped})
    fit(*model, data, mse(), Sgd{.rate = 0.1}, {.batch = 4, .progress = false});
  EXPECT_TRUE(near(snapshot(tapped), snapshot(plain), 1e-14));
  EXPECT_EQ(calls, 8 * 3);
}

DEVICE_TEST(Tap, SeesEveryRepeatAndLosesNothingToAThrow) {
  std::vector<double> seen;
  const auto picky = tap([](const Tapped& tapped) {
    if (tapped.activation.item() == 3) throw std::domain_error("three");
  });
  const auto keep = tap([&](const Tapped& tapped) { seen.push_back(tapped.activation.item()); });
  const Model model(input(1) | picky | keep, {.device = device});
  const Variable count(Tensor::full({1, 1}, 0));
  Step step([&] {
    count.assign(count + 1);
    return model(count);
  });
  EXPECT_THROW(step.repeat(10), std::domain_error);
  EXPECT_EQ(count.item(), 3);
  EXPECT_EQ(step.repeat(2).item(), 5);
  EXPECT_EQ(seen, (std::vector<double>{1, 2, 3, 4, 5}));
}

TEST(Tap, ACallbackMayFreezeTheModel) {
  std::optional<Model> model;
  const auto stop = tap([&](const Tapped&) { model->freeze(); });
  model.emplace(input(1) | linear(1) | stop, ModelOptions{.device = Device::cpu()});
  model->parameter("0.bias").set(0);
  Optimizer sgd(Sgd{.rate = 1}, *model);
  Step([&] { sgd.minimize(sum((*model)(full({1, 1}, 0)))); }).repeat(3);
  EXPECT_EQ(model->parameter("0.bias").item(), -1);
  EXPECT_TRUE(throws([] { tap({}); }, {"empty"}));
}

}  // namespace
}  // namespace lamina::test::tap_test
