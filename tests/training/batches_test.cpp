#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

#include "tests/support.hpp"

namespace lamina::test::batches_test {
namespace {

std::vector<int> first_numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Sample i has the features (i, -i) and the target i.
Dataset numbered(int count) {
  std::vector<float> features;
  for (int i = 0; i < count; ++i) features.insert(features.end(), {1.0F * i, -1.0F * i});
  return Dataset(Tensor({count, 2}, features), Tensor({count}, first_numbers(count)));
}

/// The samples of one epoch in order, after checking each batch's size and that its fields belong together.
std::vector<int> epoch_of(Batches& batches, int count, int batch_size) {
  std::vector<int> order;
  for (const auto& batch : batches) {
    const std::vector<int> targets = batch[1].to_vector<int>();
    EXPECT_EQ(std::ssize(targets), std::min<std::int64_t>(batch_size, count - std::ssize(order)));
    std::vector<int> features;
    for (const int target : targets) features.insert(features.end(), {target, -target});
    EXPECT_EQ(batch[0].to_vector<int>(), features);
    order.insert(order.end(), targets.begin(), targets.end());
  }
  return order;
}

std::vector<int> sorted(std::vector<int> numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

/// The samples of `numbered`. The one at `bad` is whatever `instead` gives.
struct Numbers : Source {
  explicit Numbers(std::int64_t count) : count(count) {}
  std::int64_t size() const override { return count; }
  std::vector<Tensor> sample(std::int64_t index) const override {
    ++reads;
    if (index == bad) return instead();
    const auto number = static_cast<int>(index);
    return {Tensor({2}, std::vector{1.0F * number, -1.0F * number}), Tensor({}, std::vector{number})};
  }

  std::int64_t count;
  std::atomic<std::int64_t> bad = -1;
  std::function<std::vector<Tensor>()> instead;
  mutable std::atomic<std::int64_t> reads = 0;
};

Dataset sourced(std::int64_t count) { return Dataset(std::make_shared<Numbers>(count)); }
std::vector<int> targets_of(const Dataset& data) { return data.read(0, data.size()).back().to_vector<int>(); }
Variable cursor_of(const Batches& batches) { return batches.state().at(1).variable; }

DEVICE_TEST(Batches, GiveEverySampleOncePerEpoch) {
  for (const auto& [count, batch] : {std::pair(1, 4), {8, 4}, {17, 4}, {1025, 512}}) {
    Batches batches(numbered(count), {.batch = batch, .device = device});
    EXPECT_EQ(batches.size(), (count + batch - 1) / batch);
    for (int epoch = 0; epoch < 3; ++epoch) {
      EXPECT_EQ(sorted(epoch_of(batches, count, batch)), first_numbers(count));
    }
  }
}

DEVICE_TEST(Batches, TheOrderFollowsTheSeedAndTheEpoch) {
  Batches batches(numbered(50), {.batch = 16, .seed = 1, .device = device});
  Batches twin(numbered(50), {.batch = 7, .seed = 1, .device = Device::cpu()});
  Batches other(numbered(50), {.batch = 16, .seed = 2, .device = device});
  const std::vector<int> first = epoch_of(batches, 50, 16);
  EXPECT_NE(first, first_numbers(50));
  EXPECT_EQ(first, epoch_of(twin, 50, 7));
  EXPECT_NE(first, epoch_of(other, 50, 16));
  EXPECT_NE(first, epoch_of(batches, 50, 16));
}

TEST(Batches, EverySampleIsAsLikelyToComeFirst) {
  constexpr int count = 5;
  constexpr int epochs = 1000;
  Batches batches(numbered(count), {.batch = count, .device = Device::cpu()});
  std::array<int, count> firsts{};
  for (int epoch = 0; epoch < epochs; ++epoch) ++firsts.at(epoch_of(batches, count, count)[0]);
  for (const int times : firsts) EXPECT_NEAR(times, 200, 63);  // five standard deviations
}

DEVICE_TEST(Batches, ALoopFinishesAnUnfinishedEpoch) {
  Batches batches(numbered(10), {.batch = 4, .shuffle = false, .device = device});
  EXPECT_EQ((*batches.begin())[1].to_vector<int>(), first_numbers(4));
  EXPECT_EQ(epoch_of(batches, 6, 4), (std::vector{4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(batches.epoch(), 1);
  EXPECT_EQ(epoch_of(batches, 10, 4), first_numbers(10));
}

DEVICE_TEST(Batches, AStepCarriesOnIntoTheNextEpoch) {
  Batches batches(numbered(10), {.batch = 4, .seed = 1, .device = device});
  Step step([&] { return batches.next()[1]; });
  std::vector<int> order;
  for (int i = 0; i < 5; ++i) {
    for (const int sample : step().to_vector<int>()) order.push_back(sample);
  }
  Batches twin(numbered(10), {.batch = 4, .seed = 1, .device = device});
  EXPECT_EQ(std::vector(order.begin(), order.begin() + 10), epoch_of(twin, 10, 4));
  EXPECT_EQ(std::vector(order.begin() + 10, order.end()), epoch_of(twin, 10, 4));
}

TEST(Batches, RefuseWhatMakesNoBatch) {
  EXPECT_TRUE(throws([] { const Dataset data(Tensor::full({3, 2}, 0), Tensor::full({4}, 0)); }, {"3", "4"}));
  EXPECT_TRUE(throws([] { const Dataset data(Tensor::full({}, 0)); }, {"[]"}));
  EXPECT_TRUE(throws([] { const Dataset data(std::vector<Tensor>{}); }, {"field"}));
  EXPECT_TRUE(throws([] { const Batches batches(numbered(3), {.batch = 0}); }, {"batch"}));
}

DEVICE_TEST(Batches, CarryOnFromARestoredState) {
  for (const bool stream : {false, true}) {
    Batches saved(numbered(10), {.batch = 4, .seed = 1, .device = device, .stream = stream});
    epoch_of(saved, 10, 4);
    saved.begin();
    for (const Dataset& data : {numbered(10), sourced(10)}) {
      Batches restored(data, {.batch = 4, .seed = 2, .device = device});
      restored.begin();
      for (const int at : {0, 1}) restored.state()[at].variable.set(saved.state()[at].variable.tensor());
      Batches unbroken(numbered(10), {.batch = 4, .seed = 1, .device = device});
      epoch_of(unbroken, 10, 4);
      const std::vector<int> second = epoch_of(unbroken, 10, 4);
      EXPECT_EQ(epoch_of(restored, 6, 4), std::vector(second.begin() + 4, second.end()));
      EXPECT_EQ(epoch_of(restored, 10, 4), epoch_of(unbroken, 10, 4));
      cursor_of(restored).set(-1);
      EXPECT_TRUE(throws([&] { restored.begin(); }, {"cursor", "-1"}));
    }
  }
}

DEVICE_TEST(Dataset, ReadsSubsetsOfTensorsAndSources) {
  const std::vector<Tensor> fields = numbered(6).fields();
  for (const Dataset& data : {Dataset(fields[0].to(device), fields[1]), sourced(6)}) {
    const Dataset part = data.subset({5, 1, 3, 1}).subset({3, 0, 2});
    EXPECT_EQ(targets_of(part), (std::vector{1, 5, 3}));
    EXPECT_TRUE(same(part.read(1, 2)[0], tensor_of({2, 2}, {5, -5, 3, -3})));
    EXPECT_EQ(data.read(6, 0)[0].shape(), (Shape{0, 2}));
    EXPECT_EQ(data.read(0, 1)[0].device(), Device::cpu());
    EXPECT_EQ(data.subset({}).size(), 0);
    EXPECT_TRUE(throws([&] { data.subset({0, 6}); }, {"no sample 6"}));
    EXPECT_TRUE(throws([&] { data.read(4, 3); }, {"3 samples", "of 6"}));
  }
  EXPECT_TRUE(throws([] { sourced(3).fields(); }, {"read("}));
  EXPECT_TRUE(throws([] { sourced(0); }, {"source", "has 0"}));
  EXPECT_TRUE(throws([] { const Dataset data{std::shared_ptr<Source>()}; }, {"null"}));
}

TEST(Dataset, SplitsInOrderOrByASeed) {
  EXPECT_EQ(targets_of(numbered(10).split(0.26, {.shuffle = false}).test), (std::vector{7, 8, 9}));
  const auto [train, test] = numbered(100).split(0.2, {.seed = 1});
  EXPECT_EQ(test.size(), 20);
  std::vector<int> all = targets_of(train);
  for (const int sample : targets_of(test)) all.push_back(sample);
  EXPECT_NE(all, first_numbers(100));
  EXPECT_EQ(sorted(all), first_numbers(100));
  EXPECT_EQ(targets_of(sourced(100).split(0.2, {.seed = 1}).test), targets_of(test));
  EXPECT_NE(targets_of(numbered(100).split(0.2, {.seed = 2}).test), targets_of(test));
  for (const double share : {0.0, 0.01, 0.99, -1.0, 20.0, double{NAN}})
    EXPECT_TRUE(throws([&] { numbered(10).split(share); }, {"split", "empty"})) << share;
}

DEVICE_TEST(Dataset, FitsClassVectorAndMultiLabelTargets) {
  const Tensor x = random_tensor({128, 2}, 1, DType::f32);
  std::vector<double> signs = x.to_vector<double>();
  for (double& sign : signs) sign = sign > 0 ? 1 : 0;
  std::vector<double> classes(128);
  for (std::size_t row = 0; row < classes.size(); ++row) classes[row] = signs[2 * row];
  const auto learn = [&](const Tensor& targets, const Loss& loss) {
    Model model(input(2) | linear(2), {.device = device, .seed = 1});
    fit(model, Dataset(x, targets), loss, Adam{.rate = 0.1}, {.epochs = 40, .progress = false});
    return evaluate(model, Dataset(x, targets), loss);
  };
  EXPECT_GT(learn(list_of(classes, DType::u8), cross_entropy()).accuracy, 0.95);
  EXPECT_LT(learn(x, mse()).loss, 1e-4);
  for (const DType dtype : {DType::f32, DType::boolean, DType::i64})
    EXPECT_GT(learn(tensor_of({128, 2}, signs, dtype), binary_cross_entropy_with_logits()).accuracy, 0.95);
}

TEST(Streaming, GivesTheResidentBatchesForAnySizes) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const int count = 1 + static_cast<int>(random() % 60);
    const int batch = 1 + static_cast<int>(random() % 12);
    BatchOptions options{batch, trial % 3 != 0, random(), Device::cpu()};
    Batches resident(numbered(count), options);
    options.stream = true;
    Batches streamed(trial % 2 == 0 ? numbered(count) : sourced(count), options);
    for (int epoch = 0; epoch < 3; ++epoch)
      ASSERT_EQ(epoch_of(streamed, count, batch), epoch_of(resident, count, batch)) << trial;
  }
}

DEVICE_TEST(Streaming, ServesStepsThatRepeatOrTakeTwice) {
  const auto draws = [&](const Dataset& data) {
    Batches batches(data, {.batch = 4, .seed = 3, .device = device});
    const Variable digest(Tensor::full({4}, 0, DType::f64));
    Step step([&] {
      const Value first = batches.next()[1];
      digest.assign(digest * 0.875 + first);
      return batches.next(23)[1];
    });
    step.profile();
    step();
    std::vector<double> seen = step.repeat(70).to_vector<double>();
    for (const double number : digest.to_vector<double>()) seen.push_back(number);
    EXPECT_EQ(cursor_of(batches).item(), 71 * 27);
    return seen;
  };
  EXPECT_EQ(draws(sourced(50)), draws(numbered(50)));
}

DEVICE_TEST(Streaming, FitAndEvaluateAsWhenResident) {
  const auto train = [&](const Dataset& data) {
    Model model(input(2) | linear(21), {.device = device, .seed = 1});
    fit(model, data, cross_entropy(), Adam{},
        {.epochs = 3, .batch = 8, .validation = data, .progress = false});
    return std::pair(snapshot(model), evaluate(model, data, cross_entropy()).loss);
  };
  const auto streamed = train(sourced(21));
  const auto resident = train(numbered(21));
  EXPECT_TRUE(same(streamed.first, resident.first));
  EXPECT_EQ(streamed.second, resident.second);
}

DEVICE_TEST(Streaming, ABadSampleIsNamedAndLosesNothing) {
  const Tensor pair = Tensor::full({2}, 0);
  const std::map<std::string, std::function<std::vector<Tensor>()>> faults{
      {"disk on fire", []() -> std::vector<Tensor> { throw std::runtime_error("disk on fire"); }},
      {"std::exception", []() -> std::vector<Tensor> { throw 1; }},
      {"1 field", [=] { return std::vector{pair}; }},
      {"[3]", [=] { return std::vector{Tensor::full({3}, 0), pair}; }},
      {"field 1", [=] { return std::vector{pair, Tensor::full({}, 0)}; }}};
  for (const auto& [cause, instead] : faults) {
    const auto source = std::make_shared<Numbers>(20);
    source->instead = instead;
    source->bad = 10;
    Batches batches(Dataset(source), {.batch = 4, .shuffle = false, .device = device});
    const Variable total(0.0);
    Step step([&] {
      total.assign(total + sum(batches.next(2)[1]));
      total.assign(total + sum(batches.next(2)[1]));
    });
    EXPECT_TRUE(throws([&] { step.repeat(5); }, {"sample 10", cause}));
    EXPECT_EQ(total.item(), 28);
    EXPECT_EQ(cursor_of(batches).item(), 8);
    EXPECT_TRUE(throws([&] { Dataset(source).subset({3, 10}).read(1, 1); }, {"sample 10", cause}));
    source->bad = -1;
    step.repeat(3);
    EXPECT_EQ(total.item(), 190);
  }
}

TEST(Streaming, ABadLabelLeavesTheCursor) {
  Batches batches(sourced(12), {.batch = 4, .shuffle = false, .device = Device::cpu()});
  Step step([&] { return one_hot(batches.next()[1], 6); });
  EXPECT_TRUE(throws([&] { step.repeat(3); }, {"out of range"}));
  EXPECT_EQ(cursor_of(batches).item(), 4);
}

DEVICE_TEST(Streaming, HoldsAndReadsAFewBatchesOfAnySet) {
  const auto source = std::make_shared<Numbers>(std::int64_t{1} << 40);
  const std::size_t before = device.memory().current;
  Batches batches(Dataset(source), {.batch = 8, .device = device});
  Step([&] { return batches.next(); }).repeat(100);
  EXPECT_LT(device.memory().current, before + 4096);
  EXPECT_LE(source->reads, 1 + 104 * 8);
}

TEST(Windows, SlideOverASeries) {
  const std::vector<Tensor> series = numbered(10).fields();
  const Dataset next = sliding_windows(series[0], series[1], 3);
  EXPECT_EQ(targets_of(next), (std::vector{3, 4, 5, 6, 7, 8, 9}));
  EXPECT_TRUE(same(next.read(6, 1)[0], tensor_of({1, 3, 2}, {6, -6, 7, -7, 8, -8})));
  EXPECT_EQ(next.read(0, 2)[1].shape(), Shape{2});
  EXPECT_EQ(targets_of(sliding_windows(series[0], series[1], 4, {.stride = 3, .horizon = 0})),
            (std::vector{3, 6, 9}));
  const Dataset ahead =
      sliding_windows(series[1], series[1], 3, {.stride = 4, .horizon = 2, .target_length = 2});
  EXPECT_TRUE(same(ahead.read(0, 2)[0], tensor_of({2, 3}, {0, 1, 2, 4, 5, 6})));
  EXPECT_TRUE(same(ahead.read(0, ahead.size())[1], tensor_of({2, 2}, {3, 4, 7, 8})));
  EXPECT_TRUE(throws([&] { sliding_windows(series[0], series[1], 10); }, {"10 rows", "too short"}));
  EXPECT_TRUE(throws([&] { sliding_windows(series[0], series[1], 3, {.stride = 0}); }, {"stride"}));
  EXPECT_TRUE(throws([&] { sliding_windows(series[0], series[1], 3, {.target_length = 5}); }, {"1 to 4"}));
  EXPECT_TRUE(throws([&] { sliding_windows(series[0], series[1].rows(0, 9), 3); }, {"[10, 2]", "[9]"}));
}

TEST(Batches, StreamInAForkedChild) {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "ThreadSanitizer can't start threads after a fork";
#endif
#endif
  Batches batches(Dataset(list_of({0, 1, 2, 3, 4, 5, 6, 7, 8, 9})),
                  {.batch = 1, .shuffle = false, .device = Device::cpu(), .stream = true});
  Step next([&] { return batches.next()[0]; });
  next();
  const auto sum_of_the_rest = [&] {
    double sum = 0;
    for (int i = 1; i < 10; ++i) sum += next().item();
    return static_cast<int>(sum);
  };
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(std::_Exit(sum_of_the_rest()), testing::ExitedWithCode(45), "");
  EXPECT_EQ(sum_of_the_rest(), 45);
}

}  // namespace
}  // namespace lamina::test::batches_test
