#include <set>

#include "tests/support.hpp"

namespace lamina::test::ragged_test {
namespace {

/// Sample `i` has `i % 12` steps of the number `i`, and a class for each.
Dataset sequences() {
  std::vector<std::vector<Tensor>> samples(50);
  for (int i = 0; i < 50; ++i)
    samples[i] = {Tensor::full({i % 12, 1}, i / 50.0, DType::f64), Tensor::full({}, i, DType::i32),
                  Tensor::full({i % 12}, i % 2, DType::i32)};
  return ragged_dataset(samples, {.fields = {0, 2}, .buckets = 3});
}

Model tagger(Device device) {
  const auto layers = [](Scope& self, Value x, Value lengths, Value /*number*/) {
    return gru(1, {.bidirectional = true})(self, x, 0, lengths)[0];
  };
  return Model(inputs(input(5, 1), input<int>(), input<int>()), layers,
               {.device = device, .precision = Precision::f64, .seed = 1});
}

const Loss per_step = cross_entropy({.axis = -1, .ignore_index = -100});

TEST(Ragged, AnEpochHasEverySampleOnceInAFewShapes) {
  Batches batches(sequences(), {.batch = 4, .seed = 3});
  std::vector<std::vector<int>> orders(2);
  for (std::vector<int>& order : orders) {
    std::set<std::int64_t> sizes;
    std::int64_t steps = 0;
    for (const auto& batch : batches) {
      const std::int64_t size = *sizes.insert(batch[0].shape()[1]).first;
      steps += batch[0].shape().size();
      for (std::int64_t row = 0; const int number : batch[2].to_vector<int>()) {
        std::vector<double> x(number % 12, number / 50.0), y(number % 12, number % 2);
        x.resize(size, 0), y.resize(size, -100);
        EXPECT_EQ(batch[1].to_vector<int>()[row], number % 12);
        EXPECT_EQ(batch[0].rows(row, 1).to_vector<double>(), x);
        EXPECT_EQ(batch[3].rows(row++, 1).to_vector<double>(), y);
        order.push_back(number);
      }
    }
    EXPECT_EQ(sizes, (std::set<std::int64_t>{3, 7, 11}));
    EXPECT_LT(steps, 50 * 8);
    EXPECT_EQ(std::set(order.begin(), order.end()).size(), 50U);
    EXPECT_EQ(order.size(), 50U);
  }
  EXPECT_NE(orders[0], orders[1]);
  EXPECT_TRUE(throws([&] { Step([&] { return batches.next(); })(); }, {"ragged"}));
}

DEVICE_TEST(Ragged, PaddingChangesNoMetric) {
  const Model model = tagger(device);
  const Dataset data = sequences().split(0.2).train;
  EXPECT_NEAR(evaluate(model, data, per_step, {.batch = 3}).loss,
              evaluate(model, Dataset(data.read(0, 40)), per_step).loss, 1e-12);
}

DEVICE_TEST(Ragged, RanksTrainAsOneProcessDoes) {
  const auto trained = [&](const StepOptions& step) {
    Model model = tagger(device);
    fit(model, sequences(), per_step, Adam{}, {.batch = 7, .progress = false, .step = step});
    return snapshot(model);
  };
  const Snapshot shared = trained({});
  EXPECT_TRUE(near(shared, trained({.plain = true, .distributed = false}), 1e-9));
}

DEVICE_TEST(RaggedCheckpoint, ResumesInMidEpoch) {
  const TemporaryFolder folder;
  const auto trained = [&](const char* file, std::int64_t stop) {
    Model model = tagger(device);
    const FitCallback stopper{.on_step = [=](FitState& state) { state.stop = state.steps == stop; }};
    fit(model, sequences(), per_step, Adam{},
        {.epochs = 2, .batch = 7, .progress = false, .callbacks = {stopper}, .checkpoint = {folder / file}});
    return snapshot(model);
  };
  trained("broken", 11);
  EXPECT_TRUE(same(trained("broken", 0), trained("whole", 0)));
}

TEST(Ragged, NamesASampleThatDoesNotFit) {
  const auto of = [](const Shape& first, const Shape& second) {
    return ragged_dataset({{Tensor::full(first, 0)}, {Tensor::full(second, 0)}});
  };
  EXPECT_TRUE(throws([&] { of({2, 3}, {4, 5}); }, {"field 0 of sample 1", "[4, 5]"}));
  EXPECT_TRUE(throws([&] { of({}, {}); }, {"no axis"}));
}

}  // namespace
}  // namespace lamina::test::ragged_test
