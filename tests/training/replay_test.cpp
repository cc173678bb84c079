#include "tests/support.hpp"

namespace lamina::test::replay_test {
namespace {

DEVICE_TEST(Replay, DropoutDrawsANewMaskEachTime) {
  const auto masks = [&](bool plain) {
    const Model model(input(100) | dropout(), {.device = device, .seed = 7});
    Step step([&](Value x) { return model(x); }, {.plain = plain});
    const Tensor x = Tensor::full({2, 100}, 1);
    return std::vector<Tensor>{step(x), step(x), step(x)};
  };
  const std::vector<Tensor> fast = masks(false);
  const std::vector<Tensor> plain = masks(true);
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(same(fast[i], plain[i]));
    EXPECT_FALSE(same(fast[i], fast[(i + 1) % 3]));
  }
}

DEVICE_TEST(Replay, ARateOfZeroStopsTheWeights) {
  const Model model(input(3) | linear(2), {.device = device});
  Optimizer sgd(Sgd{.rate = 0.1, .momentum = 0.9}, model);
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  const Snapshot initial = snapshot(model);
  step(random_tensor({4, 3}, 1));
  const Snapshot moved = snapshot(model);
  EXPECT_FALSE(same(moved, initial));
  sgd.rate().set(0);
  step(random_tensor({4, 3}, 2));
  EXPECT_TRUE(same(snapshot(model), moved));
}

DEVICE_TEST(Replay, LoadedWeightsReachCompiledSteps) {
  const auto network = input(2, 4, 4) | conv2d(3, 3) | flatten() | linear(2);
  const Tensor x = random_tensor({3, 2, 4, 4}, 1);
  const TemporaryFolder folder;
  for (const Precision precision : {Precision::f32, Precision::bf16}) {
    const Model source(network, {.device = device, .precision = precision});
    Model model(network, {.device = device, .precision = precision});
    Step step([&](Value v) { return model(v); });
    const Tensor expected = source.predict(x);
    EXPECT_FALSE(same(step(x), expected));
    EXPECT_FALSE(same(model.predict(x), expected));
    source.save(folder / "weights.safetensors");
    model.load(folder / "weights.safetensors");
    EXPECT_TRUE(same(step(x), expected));
    EXPECT_TRUE(same(model.predict(x), expected));
  }
}

DEVICE_TEST(Replay, TracesOncePerShapeAndType) {
  int traces = 0;
  const auto total = [&](Value x) {
    ++traces;
    return sum(x);
  };
  Step step(total, {.device = device});
  EXPECT_EQ(step(list_of({1, 2})).item(), 3);
  EXPECT_EQ(step(list_of({1, 2, 3})).item(), 6);
  EXPECT_EQ(step(list_of({4, 5}).to(device)).item(), 9);
  EXPECT_EQ(traces, 2);
  EXPECT_EQ(step(list_of({6, 7}, DType::i32)).item(), 13);
  EXPECT_EQ(traces, 3);
}

DEVICE_TEST(Replay, AFailedTraceLeavesTheStepUsable) {
  const Variable total(list_of({0, 0}));
  Step step([&](Value x) { total.assign(total + x); }, {.device = device});
  EXPECT_TRUE(throws([&] { step(list_of({1, 2, 3})); }, {"[2]", "[3]"}));
  EXPECT_TRUE(throws([&] { step(); }, {"1", "0"}));
  step(list_of({1, 2}));
  EXPECT_TRUE(same(total.tensor(), list_of({1, 2})));
}

DEVICE_TEST(Replay, AssignmentsWaitForEarlierReaders) {
  const Variable a(tensor_of({2, 2}, {1, 2, 3, 4}));
  const Variable b(tensor_of({2, 2}, {5, 6, 7, 8}));
  const Variable turned(tensor_of({2, 2}, {1, 2, 3, 4}));
  const auto swap = [&] {
    const Value old_a = a;
    a.assign(b);
    b.assign(old_a);
    turned.assign(transpose(turned, 0, 1) + 1);
    return old_a;
  };
  const Results last = Step(swap, {.device = device}).repeat(3);
  EXPECT_TRUE(same(last, tensor_of({2, 2}, {1, 2, 3, 4})));
  EXPECT_TRUE(same(a.tensor(), tensor_of({2, 2}, {5, 6, 7, 8})));
  EXPECT_TRUE(same(b.tensor(), tensor_of({2, 2}, {1, 2, 3, 4})));
  EXPECT_TRUE(same(turned.tensor(), tensor_of({2, 2}, {4, 6, 5, 7})));
}

/// The state of a small network after `run` has driven a step that feeds itself.
Snapshot trained(const ModelOptions& options, bool plain, const std::function<void(Step&)>& run) {
  const Model model(input(2, 6, 6) | conv2d(4, 3, {.padding = 1, .bias = false}) | batch_norm() | relu() |
                        max_pool2d(2) | flatten() | dropout(0.25) | linear(3),
                    options);
  Optimizer sgd(Sgd{.rate = 0.1, .momentum = 0.9, .schedule = warmup_decay(8)}, model);
  Batches batches(Dataset(random_tensor({10, 2, 6, 6}, 1), random_integers({10}, 0, 2, 2)),
                  {.batch = 4, .device = options.device});
  const auto train = [&] {
    const std::vector<Value> batch = batches.next();
    sgd.minimize(cross_entropy(model(batch[0]), batch[1]));
  };
  Step step(train, {.plain = plain});
  run(step);
  return snapshot(model);
}

void repeat_five(Step& step) { step.repeat(5); }

DEVICE_TEST(Replay, RepeatEqualsSeparateCalls) {
  const ModelOptions options{.device = device, .seed = 1};
  const auto call_five = [](Step& step) {
    for (int i = 0; i < 5; ++i) step();
  };
  EXPECT_TRUE(same(trained(options, false, repeat_five), trained(options, false, call_five)));
}

DEVICE_TEST(Replay, TheFastPlanEqualsThePlainOne) {
  const ModelOptions options{.device = device, .precision = Precision::f64, .seed = 1};
  EXPECT_TRUE(near(trained(options, false, repeat_five), trained(options, true, repeat_five),
                   tolerance_of(Precision::f64)));
}

/// Makes a bad call that must throw by the time that the device has caught up.
testing::AssertionResult faults(Device device, const std::function<void()>& call, int index) {
  const auto call_and_wait = [&] {
    call();
    device.synchronize();
  };
  return throws(call_and_wait, {std::to_string(index), "out of range"});
}

DEVICE_TEST(Replay, ABadLabelThrowsAndChangesNothing) {
  const auto network = input(2) | batch_norm() | linear(3);
  const Model model(network, {.device = device, .seed = 1});
  const Model twin(network, {.device = device, .seed = 1});
  Optimizer adam(Adam{}, model);
  Optimizer twin_adam(Adam{}, twin);
  const auto step_of = [](const Model& trainee, Optimizer& optimizer) {
    return Step([&](Value x, Value labels) {
      const Value loss = cross_entropy(trainee(x), labels);
      optimizer.minimize(loss);
      return loss;
    });
  };
  Step step = step_of(model, adam);
  const Tensor x = random_tensor({2, 2}, 1);
  for (const int bad : {3, -1}) {
    const Tensor labels = list_of({0, 1.0 * bad}, DType::i32);
    EXPECT_TRUE(faults(device, [&] { step(x, labels); }, bad));
    EXPECT_TRUE(throws([&] { step(x, labels).item(); }, {"label", "out of range"}));
    EXPECT_TRUE(same(snapshot(model), snapshot(twin)));
  }
  // The optimizer's state is untouched too.
  step(x, list_of({0, 2}, DType::i32));
  step_of(twin, twin_adam)(x, list_of({0, 2}, DType::i32));
  EXPECT_TRUE(same(snapshot(model), snapshot(twin)));
}

DEVICE_TEST(Replay, ABadIndexThrowsAndChangesNothing) {
  const Variable table(list_of({1, 2, 3}));
  Optimizer sgd(Sgd{.rate = 1}, std::vector{table});
  Step step([&](Value picks) { sgd.minimize(sum(index_select(table, 0, picks))); }, {.device = device});
  EXPECT_TRUE(faults(device, [&] { step(list_of({0, 1000000}, DType::i64)); }, 1000000));
  // Its lower half alone would be in range.
  EXPECT_THROW((step(list_of({0, 0x1p32}, DType::i64)), device.synchronize()), Error);
  EXPECT_TRUE(same(table.tensor(), list_of({1, 2, 3})));
}

}  // namespace
}  // namespace lamina::test::replay_test
