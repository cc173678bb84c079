#include <cmath>
#include <numeric>
#include <set>

#include "tests/support.hpp"

namespace lamina::test::augment_test {
namespace {

constexpr int samples = 900;
constexpr int channels = 2;
constexpr int height = 5;
constexpr int width = 7;
constexpr int area = height * width;

/// 1, 2, 3, ...: every element says where it came from.
Tensor numbered(const Shape& shape, DType dtype = DType::f32) {
  std::vector<double> numbers(shape.size());
  std::iota(numbers.begin(), numbers.end(), 1);
  return tensor_of(shape, numbers, dtype);
}

Results augmented(Device device, const std::vector<Augmentation>& augmentations, const Tensor& images,
                  const Tensor& targets, bool plain = false) {
  const Augmenter augment(augmentations, 5);
  return Step([&](Value x, Value y) { return augment({x, y}); }, {.device = device, .plain = plain})(images,
                                                                                                     targets);
}

/// Counts how often each choice explains a sample of `numbered` images. `source(choice, row, column)` is the
/// pixel that belongs there, or -1 for a zero. The counts must be those of a fair die, within 4.5 deviations.
void expect_fair_choices(Device device, const Augmentation& augmentation, int choices,
                         const std::function<int(int, int, int)>& source) {
  const Tensor labels = numbered({samples}, DType::i32);
  const Results results =
      augmented(device, {augmentation}, numbered({samples, channels, height, width}), labels);
  EXPECT_TRUE(same(results[1], labels));
  const std::vector<int> actual = results[0].to_vector<int>();
  std::vector<int> counts(choices);
  for (int sample = 0; sample < samples; ++sample) {
    for (int choice = 0; choice < choices; ++choice) {
      bool explains = true;
      for (int i = 0; i < channels * area && explains; ++i) {
        const int plane = (sample * channels + i / area) * area;
        const int pixel = source(choice, i % area / width, i % width);
        explains = actual[plane + i % area] == (pixel < 0 ? 0 : plane + pixel + 1);
      }
      if (explains) ++counts[choice];
    }
  }
  EXPECT_EQ(std::reduce(counts.begin(), counts.end()), samples);
  const double chance = 1.0 / choices;
  for (const int count : counts)
    EXPECT_NEAR(count, samples * chance, 4.5 * std::sqrt(samples * chance * (1 - chance)));
}

DEVICE_TEST(Augment, CropsAtEveryOffset) {
  expect_fair_choices(device, random_crop(2), 25, [](int choice, int row, int column) {
    row += choice / 5 - 2;
    column += choice % 5 - 2;
    return row >= 0 && row < height && column >= 0 && column < width ? row * width + column : -1;
  });
}

DEVICE_TEST(Augment, FlipsHalfOfTheImages) {
  expect_fair_choices(device, random_flip(), 2, [](int choice, int row, int column) {
    return row * width + (choice == 1 ? width - 1 - column : column);
  });
}

DEVICE_TEST(Augment, CutsOutAtEveryPlace) {
  expect_fair_choices(device, cutout(3), 3 * 5, [](int choice, int row, int column) {
    const int top = choice / 5;
    const int left = choice % 5;
    return row >= top && row < top + 3 && column >= left && column < left + 3 ? -1 : row * width + column;
  });
}

DEVICE_TEST(Augment, MasksMoveWithTheirImagesAsInThePlainMode) {
  const AugmentOptions both{.fields = {0, 1}};
  const std::vector all{random_crop(2, both), random_flip(both), cutout(2, both)};
  const Tensor images = numbered({7, 1, height, width});
  const Tensor masks = numbered({7, height, width}, DType::u8);
  const Results results = augmented(device, all, images, masks);
  EXPECT_EQ(results[1].dtype(), DType::u8);
  EXPECT_FALSE(same(results[1], masks));
  EXPECT_TRUE(same(results[0].reshape(masks.shape()), results[1]));
  EXPECT_TRUE(same(augmented(device, all, images, masks, true)[0], results[0]));
}

DEVICE_TEST(Augment, RandomNumbersFollowTheSeedAndThePosition) {
  const auto drawn = [&](std::uint64_t seed, int batch) {
    const Augmenter augment({[](std::vector<Value>& fields, SampleRandom& random) {
                              fields[0] = cat({random.uniform({2}), random.uniform({1})}, 1);
                            }},
                            seed);
    Step step([&](Value x) { return augment({x}); }, {.device = device});
    std::vector<float> numbers;
    for (int done = 0; done < 12; done += batch) {
      for (const float number : step(Tensor::full({batch}, 0)).to_vector<float>()) numbers.push_back(number);
    }
    return numbers;
  };
  const std::vector<float> numbers = drawn(1, 4);
  EXPECT_EQ(std::set(numbers.begin(), numbers.end()).size(), 36);
  EXPECT_EQ(drawn(1, 3), numbers);
  EXPECT_NE(drawn(2, 4), numbers);
}

DEVICE_TEST(Augment, FitAppliesItInTrainingOnly) {
  Model model(input(1, 4, 4) | flatten() | linear(1), {.device = device});
  model.parameter("1.weight").set(1);
  model.parameter("1.bias").set(0);
  const Dataset data(Tensor::full({10, 1, 4, 4}, 1), Tensor::full({10, 1}, 0));
  const Epoch epoch = fit(model, data, mse(), Sgd{.rate = 0},
                          {.batch = 4, .validation = data, .progress = false, .augment = {cutout(2)}})[0];
  EXPECT_EQ(epoch.train.loss, 12 * 12);
  EXPECT_EQ(epoch.validation.value().loss, 16 * 16);
  EXPECT_EQ(evaluate(model, data, mse()).loss, 16 * 16);
}

DEVICE_TEST(Augment, FitRepeatsForASeed) {
  const Dataset data(random_tensor({30, 2, 6, 6}, 1), random_integers({30}, 0, 2, 2));
  const auto trained = [&](std::uint64_t seed, bool plain) {
    Model model(input(2, 6, 6) | conv2d(2, 3) | flatten() | linear(3), {.device = device, .seed = seed});
    for (const NamedVariable& parameter : model.parameters())
      parameter.variable.set(random_tensor(parameter.variable.shape(), 3));
    fit(model, data, cross_entropy(), Sgd{.rate = 0.01},
        {.epochs = 2,
         .batch = 15,
         .shuffle = false,
         .progress = false,
         .augment = {random_crop(1), random_flip(), cutout(2)},
         .step = {.plain = plain}});
    return snapshot(model);
  };
  const Snapshot first = trained(1, false);
  EXPECT_TRUE(same(trained(1, false), first));
  EXPECT_TRUE(near(trained(1, true), first, tolerance_of(Precision::f32)));
  EXPECT_FALSE(same(trained(2, false), first));
}

DEVICE_TEST(Augment, NormalizesBytesInANetwork) {
  const auto standardise = [](Scope& /*self*/, Value x) { return normalize(x, {1, 2, 10}, {2, 4, 0.5}); };
  const Model model(input(3, 1, 2) | standardise, {.device = device});
  const Tensor bytes = numbered({1, 3, 1, 2}, DType::u8);
  EXPECT_TRUE(same(model.predict(bytes), tensor_of(bytes.shape(), {0, 0.5, 0.25, 0.5, -10, -8})));
  EXPECT_TRUE(same(run_once(
                       device, [](Value x) { return normalize(x, {2}, {2}); }, bytes),
                   tensor_of(bytes.shape(), {-0.5, 0, 0.5, 1, 1.5, 2})));
}

TEST(Augment, RefusesWhatDoesNotFit) {
  const auto apply = [](const Augmentation& augmentation, const Shape& target = {2}) {
    return [=] { augmented(Device::cpu(), {augmentation}, numbered({2, 3, 4, 4}), numbered(target)); };
  };
  EXPECT_TRUE(throws([] { random_crop(-1); }, {"padding", "-1"}));
  EXPECT_TRUE(throws(apply(cutout(5)), {"cutout", "5", "[4, 4]"}));
  EXPECT_TRUE(throws(apply(random_flip({.fields = {2}})), {"no field 2"}));
  EXPECT_TRUE(throws(apply(random_flip({.fields = {0, 0}})), {"twice"}));
  EXPECT_TRUE(throws(apply(random_flip({.fields = {0, 1}})), {"field 1 is [2]"}));
  EXPECT_TRUE(throws(apply(random_crop(1, {.fields = {0, 1}}), {2, 4, 5}), {"[4, 4]", "[4, 5]"}));
  EXPECT_TRUE(throws(apply({}), {"empty function"}));
  EXPECT_TRUE(throws(apply([](auto& fields, auto&) { fields[0] = sum(fields[0]); }), {"a row for each"}));
  EXPECT_TRUE(throws(apply([](auto&, auto& random) { random.integers({}, 3, 3); }), {"from 3 up to 3"}));
  EXPECT_TRUE(
      throws(apply([](auto& fields, auto&) { normalize(fields[0], {0, 0}, {1}); }), {"each channel"}));
  EXPECT_TRUE(throws(apply([](auto& fields, auto&) { normalize(fields[0], {0}, {0}); }), {"deviation"}));
}

}  // namespace
}  // namespace lamina::test::augment_test
