// Misuse gets a message, never a crash.

#include <climits>
#include <memory>
#include <variant>

#include "tests/support.hpp"

namespace lamina::test::misuse_test {
namespace {

constexpr auto network = input(3) | linear(2);

Dataset rows(std::int64_t count) {
  return Dataset(Tensor::full({count, 3}, 1), Tensor::full({count}, 1, DType::i32));
}

DEVICE_TEST(Misuse, AnEmptyDataSet) {
  Model model(network, {.device = device});
  EXPECT_TRUE(throws([&] { fit(model, rows(0), cross_entropy(), Sgd{}); }, {"empty"}));
  EXPECT_TRUE(throws([&] { fit(model, rows(2), cross_entropy(), Sgd{}, {.validation = rows(0)}); },
                     {"validation", "empty"}));
  EXPECT_TRUE(throws([&] { evaluate(model, rows(2).subset({}), cross_entropy()); }, {"empty"}));
  EXPECT_TRUE(throws([&] { assess(model, rows(0), cross_entropy()); }, {"empty"}));
  EXPECT_TRUE(throws([&] { rows(0).split(0.5); }, {"empty"}));
  EXPECT_TRUE(throws([&] { model.predict(Tensor::full({0, 3}, 1)); }, {"empty"}));
}

DEVICE_TEST(Misuse, AValueKeptAfterItsTrace) {
  Value kept;
  EXPECT_TRUE(throws([&] { kept.shape(); }, {"Value"}));
  run_once(device, [&](Value x) { return kept = x + 1; }, list_of({1}));
  EXPECT_TRUE(throws([&] { kept.shape(); }, {"Value", "trace"}));
  EXPECT_TRUE(throws([&] { exp(kept); }, {"trace"}));
  EXPECT_TRUE(
      throws([&] { run_once(device, [&](Value x) { return x * kept; }, list_of({1})); }, {"Value", "trace"}));
  EXPECT_TRUE(throws([&] { run_once(device, [&] { return kept; }); }, {"Value", "trace"}));
}

DEVICE_TEST(Misuse, AnIndexOutOfRange) {
  Model model(input<int>(2) | embedding(5, 3), {.device = device});
  for (const double index : {-1.0, 5.0, 1e15}) {
    EXPECT_TRUE(throws([&] { model.predict(tensor_of({1, 2}, {0, index}, DType::i64)).to_vector<float>(); },
                       {"out of range"}));
  }
  EXPECT_TRUE(throws([] { rows(2).subset({2}); }, {"no sample 2"}));
  EXPECT_TRUE(throws([] { list_of({1, 2}).rows(1, 2); }, {"[2]"}));
  EXPECT_TRUE(throws([&] { run_once(device, [] { return full({1}, 0); })[1]; }, {"no result 1"}));
}

DEVICE_TEST(Misuse, WhatAStepCapturedIsDestroyed) {
  auto model = std::make_unique<Model>(network, ModelOptions{.device = device});
  auto sgd = std::make_unique<Optimizer>(Sgd{}, *model);
  auto batches = std::make_unique<Batches>(rows(4), BatchOptions{.device = device});
  const auto function = [&model = *model, &sgd = *sgd, &batches = *batches] {
    const Value loss = sum(model(batches.next()[0]));
    sgd.minimize(loss);
    return loss;
  };
  Step compiled(function);
  const double first = compiled().item();

  sgd.reset();
  EXPECT_TRUE(throws([&] { Step{function}(); }, {"Optimizer has been destroyed"}));
  model.reset();
  EXPECT_TRUE(throws([&] { Step{function}(); }, {"Model has been destroyed"}));
  batches.reset();
  EXPECT_TRUE(throws([&] { Step{function}(); }, {"Batches has been destroyed"}));
  // A compiled step has its own hold on the variables.
  EXPECT_LT(compiled().item(), first);
}

TEST(Misuse, ACapturedVariableOrRandomIsDestroyed) {
  auto scale = std::make_unique<Variable>(2.0);
  auto random = std::make_unique<Random>(1);
  Step scaled([&scale = *scale](Value x) { return x * scale; });
  Step drawn([&random = *random] { return random.uniform({1}); });
  EXPECT_EQ(scaled(list_of({3})).item(), 6);
  scale.reset();
  random.reset();
  EXPECT_TRUE(throws([&] { scaled(list_of({3, 4})); }, {"Variable or Random has been destroyed"}));
  EXPECT_TRUE(throws([&] { drawn(); }, {"Variable or Random has been destroyed"}));
}

TEST(Misuse, AnotherKindOfObjectTakesADestroyedOnesPlace) {
  std::variant<Model, Optimizer> place(Model(network, {.device = Device::cpu()}));
  Step step([&model = std::get<Model>(place)](Value x) { return model(x); });
  place.emplace<Optimizer>(Sgd{}, std::vector{Variable(1.0)});
  EXPECT_TRUE(throws([&] { step(Tensor::full({1, 3}, 1)); }, {"Model has been destroyed"}));
}

TEST(Misuse, AStepThatWouldSilentlyDoNothing) {
  const Model model(network, {.device = Device::cpu()});
  Model other(network, {.device = Device::cpu()});
  Optimizer sgd(Sgd{}, other);
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  EXPECT_TRUE(throws([&] { step(Tensor::full({1, 3}, 1)); }, {"minimize", "no gradient"}));
  other.freeze();
  EXPECT_NO_THROW(step(Tensor::full({1, 3}, 1)));

  const Variable count(0.0);
  EXPECT_TRUE(throws([&] { Step([&] { count.set(1); })(); }, {"use assign"}));
  EXPECT_EQ(count.item(), 0);
}

TEST(Misuse, AForgottenBatchAxisOrAWrongWidth) {
  const Model model(network, {.device = Device::cpu()});
  EXPECT_TRUE(throws([&] { model.predict(Tensor::full({3}, 1)); }, {"batch axis and then [3], but got [3]"}));
  EXPECT_TRUE(throws([&] { model.predict(Tensor::full({2, 5}, 1)); }, {"but got [2, 5]", "layer 0"}));
}

static_assert(!std::is_convertible_v<bool, Axes>, "sum(x, true) must not take `true` for an axis");

TEST(Misuse, AStepSurvivesAMoveUntilTheHeirIsGone) {
  Model model(network, {.device = Device::cpu()});
  Optimizer sgd(Sgd{}, model);
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  {
    const Optimizer heir = std::move(sgd);
    EXPECT_NO_THROW(step(Tensor::full({1, 3}, 1)));
  }
  EXPECT_TRUE(throws([&] { step(Tensor::full({2, 3}, 1)); }, {"Optimizer was moved into"}));
}

TEST(Misuse, ZeroNegativeAndAbsurdSizes) {
  for (const int n : {0, -2, INT_MIN}) {
    const auto refused = [&](const Shape& sample, const auto& layer) {
      return throws([&] { Model(input(sample) | layer, {.device = Device::cpu()}); }, {}) << " for " << n;
    };
    const Shape image{4, 6, 6};
    const Shape sequence{5, 4};
    EXPECT_TRUE(refused({n}, identity()));
    EXPECT_TRUE(refused(image, linear(n)));
    EXPECT_TRUE(refused(image, conv2d(n, 3)));
    EXPECT_TRUE(refused(image, conv2d(4, n)));
    EXPECT_TRUE(refused(image, conv2d(4, 3, {.stride = n})));
    EXPECT_TRUE(refused(image, conv2d(4, 3, {.dilation = n})));
    EXPECT_TRUE(refused(image, conv2d(4, 3, {.groups = n})));
    EXPECT_TRUE(refused(image, conv_transpose2d(4, 3, {.stride = n})));
    EXPECT_TRUE(refused(image, conv_transpose2d(4, 3, {.groups = n})));
    EXPECT_TRUE(refused(image, max_pool2d(n)));
    EXPECT_TRUE(refused(image, adaptive_avg_pool(n)));
    EXPECT_TRUE(refused(image, upsample(n)));
    EXPECT_TRUE(refused(image, upsample_to(n)));
    EXPECT_TRUE(refused(image, reshape({n, 4})));
    EXPECT_TRUE(refused(image, group_norm(n)));
    EXPECT_TRUE(refused(image, layer_norm({.axes = n})));
    EXPECT_TRUE(refused(sequence, positional_embedding(n)));
    EXPECT_TRUE(refused(sequence, lstm(n)));
    EXPECT_TRUE(refused(sequence, gru(4, {.layers = n})));
    EXPECT_TRUE(refused(sequence, multi_head_attention(n)));
    EXPECT_TRUE(refused(sequence, transformer_block(2, {.hidden = n})));
    EXPECT_TRUE(refused(sequence, [n](Scope& self, Value) { return self.parameter("p", {n}, ones()); }));

    Model model(network, {.device = Device::cpu()});
    EXPECT_TRUE(throws([&] { fit(model, rows(2), cross_entropy(), Sgd{}, {.batch = n}); }, {"batch"}));
    EXPECT_TRUE(throws([&] { evaluate(model, rows(2), cross_entropy(), {.batch = n}); }, {"batch"}));
    EXPECT_TRUE(throws([&] { check_gradients(network, {.device = Device::cpu(), .batch = n}); }, {"batch"}));
    EXPECT_TRUE(throws([&] { Optimizer(Sgd{}, model, {.accumulate = n}); }, {"accumulate"}));
    EXPECT_TRUE(throws([&] { cosine_decay(n); }, {"cosine_decay"}));
    EXPECT_TRUE(throws([&] { step_decay(n); }, {"step_decay"}));
  }
  EXPECT_TRUE(throws([] { Tensor::empty({-1}, DType::f32); }, {"negative"}));
  EXPECT_TRUE(throws([] { Buffer<float>(Device::cpu(), -1); }, {"out of memory"}));
  EXPECT_TRUE(throws([] { Model(input(3) | linear(INT64_MAX), {.device = Device::cpu()}); }, {"too large"}));
}

DEVICE_TEST(Misuse, ANetworkTooLargeForTheDevice) {
  const std::string refusal = "out of memory on " + to_string(device);
  const std::size_t before = device.memory().current;
  EXPECT_TRUE(
      throws([&] { Model(input(2'000'000) | linear(2'000'000), {.device = device}); }, {"layer 0", refusal}));
  // Its parameters fit, but not its activations.
  EXPECT_TRUE(throws(
      [&] {
        Model(input(1, 1, 1) | upsample_to(30'000), {.device = device})
            .predict(Tensor::full({4096, 1, 1, 1}, 1));
      },
      {refusal}));
  EXPECT_EQ(device.memory().current, before);
  EXPECT_EQ(Model(network, {.device = device}).predict(Tensor::full({1, 3}, 1)).shape(), (Shape{1, 2}));
}

TEST(Misuse, EmptyFunctions) {
  Model model(network, {.device = Device::cpu()});
  EXPECT_TRUE(throws([&] { fit(model, rows(2), Loss(), Sgd{}); }, {"empty function"}));
  EXPECT_TRUE(throws([&] { assess(model, rows(2), Loss()); }, {"empty function"}));
  EXPECT_TRUE(throws([&] { model.initialize("0", Initializer()); }, {"empty function"}));
  const auto layer = [](Scope& self, Value x) { return x * self.parameter("p", {1}, {}); };
  EXPECT_TRUE(throws([&] { Model(input(1) | layer, {.device = Device::cpu()}); }, {"empty function"}));
}

}  // namespace
}  // namespace lamina::test::misuse_test
