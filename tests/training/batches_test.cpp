#include <algorithm>
#include <numeric>

#include "tests/support.hpp"

namespace lamina::test {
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

}  // namespace
}  // namespace lamina::test
