#include <fstream>

#include "tests/support.hpp"

namespace lamina::test::fit_options_test {
namespace {

using Values = std::vector<Value>;

const Metric mean_target{"target", [](Value, Value target) { return mean(target); }};

Dataset counting(int samples) {
  std::vector<double> numbers(samples);
  for (int at = 0; at < samples; ++at) numbers[at] = at;
  return Dataset(random_tensor({samples, 2}, 1), tensor_of({samples, 1}, numbers));
}

DEVICE_TEST(FitMetrics, AreMeansOverSamplesAndSurviveAResume) {
  const TemporaryFolder folder;
  FitOptions options{.batch = 4,
                     .validation = counting(5),
                     .progress = false,
                     .callbacks = {csv_log(folder / "log.csv")},
                     .checkpoint = {folder / "run"},
                     .metrics = {mean_target, {"again", mse()}}};
  std::vector<Epoch> history;
  for (options.epochs = 1; options.epochs <= 2; ++options.epochs) {
    Model model(input(2) | linear(1), {.device = device, .seed = 1});
    history = fit(model, counting(11), mse(), Sgd{}, options);
    EXPECT_NEAR(
        evaluate(model, counting(7), mse(), {.batch = 3, .metrics = {mean_target}}).custom.at("target"), 3,
        1e-6);
  }
  ASSERT_EQ(history.size(), 2U);
  for (const Epoch& epoch : history) {
    EXPECT_NEAR(epoch.train.custom.at("target"), 5, 1e-6);
    EXPECT_NEAR(epoch.validation->custom.at("target"), 2, 1e-6);
    EXPECT_EQ(epoch.train.custom.at("again"), epoch.train.loss);
  }
  std::string header;
  std::getline(std::ifstream(folder / "log.csv"), header);
  EXPECT_TRUE(header.ends_with(",seconds,target,validation_target,again,validation_again")) << header;

  Model model(input(2) | linear(1), {.device = device});
  std::swap(options.metrics[0], options.metrics[1]);
  EXPECT_TRUE(
      throws([&] { fit(model, counting(11), mse(), Sgd{}, options); }, {"fit/metrics", "again target"}));
  for (const char* name : {"", "loss", "=1+1", "a,b", "2nd"})
    EXPECT_TRUE(throws([&] { evaluate(model, counting(3), mse(), {.metrics = {{name, mse()}}}); },
                       {"a name of its own"}))
        << name;
  const Metric each{"each", mse({.reduction = Reduction::none})};
  EXPECT_TRUE(
      throws([&] { evaluate(model, counting(3), mse(), {.metrics = {each}}); }, {"each", "one element"}));
}

DEVICE_TEST(FitJoint, TrainsAsAHandWrittenStep) {
  const auto heads = [](Scope& self, Value x) {
    return std::array{self.apply("class", linear(3), x), self.apply("size", linear(1), x)};
  };
  const auto both = [](const Values& outputs, const Values& targets) {
    return cross_entropy(outputs[0], targets[0]) + 0.5 * mse(outputs[1], targets[1]);
  };
  const Dataset data(random_tensor({6, 2}, 1), random_integers({6}, 0, 2, 2), random_tensor({6, 1}, 3));
  Model model(inputs(input(2)), heads, {.device = device, .seed = 1}),
      twin(inputs(input(2)), heads, {.device = device, .seed = 1});
  const Metric size_error{"size_error", joint([](const Values& outputs, const Values& targets) {
                            return mse(outputs[1], targets[1]);
                          })};
  const Metrics found = fit(model, data, joint(both), Sgd{.rate = 0.5},
                            {.batch = 6, .shuffle = false, .progress = false, .metrics = {size_error}})[0]
                            .train;

  Optimizer sgd(Sgd{.rate = 0.5}, twin);
  const Results expected = Step([&](Value x, Value labels, Value sizes) {
    const Values outputs = twin.outputs({x});
    const Value loss = both(outputs, {labels, sizes});
    sgd.minimize(loss);
    return std::array{loss, mean(argmax(outputs[0], 1) == labels), mse(outputs[1], sizes)};
  })(data.fields());
  EXPECT_TRUE(near(snapshot(model), snapshot(twin), 1e-6));
  EXPECT_TRUE(near(list_of({found.loss, found.accuracy, found.custom.at("size_error")}),
                   list_of({expected[0].item(), expected[1].item(), expected[2].item()}), 1e-6));
  EXPECT_TRUE(throws([&] { evaluate(model, counting(2), mse()); }, {"one output", "joint"}));
}

DEVICE_TEST(FitJoint, ReportsTheAccuracyOfTheFirstOutput) {
  const Model model(inputs(input(2)), [](Scope&, Value x) { return std::array{x, -x}; }, {.device = device});
  const Dataset data(tensor_of({2, 2}, {1, 0, 0, 1}), list_of({0, 1}, DType::i32));
  for (const int first : {0, 1}) {
    const auto both = [=](const Values& outputs, const Values& targets) {
      const Value earlier = cross_entropy(2 * outputs[first], targets[0]);
      return earlier + cross_entropy(2 * outputs[1 - first], targets[0]);
    };
    EXPECT_EQ(evaluate(model, data, joint(both)).accuracy, 1);
  }
}

DEVICE_TEST(FitDropLast, SkipsTheRestOfEachEpoch) {
  const TemporaryFolder folder;
  const auto run = [&](int epochs, bool shuffle, const std::filesystem::path& checkpoint, bool drops = true) {
    Model model(input(2) | linear(1), {.device = device, .seed = 1});
    Optimizer sgd(Sgd{}, model);
    const std::vector<Epoch> history = fit(model, counting(11), mse(), sgd,
                                           {.epochs = epochs,
                                            .batch = 4,
                                            .shuffle = shuffle,
                                            .progress = false,
                                            .checkpoint = {checkpoint},
                                            .metrics = {mean_target},
                                            .drop_last = drops});
    for (const Epoch& epoch : history) EXPECT_TRUE(shuffle || epoch.train.custom.at("target") == 3.5);
    return snapshot(model);
  };
  Model twin(input(2) | linear(1), {.device = device, .seed = 1});
  fit(twin, counting(11).subset({0, 1, 2, 3, 4, 5, 6, 7}), mse(), Sgd{},
      {.epochs = 3, .batch = 4, .shuffle = false, .progress = false});
  EXPECT_TRUE(near(run(3, false, {}), snapshot(twin), 1e-6));
  run(1, true, folder / "run");
  EXPECT_TRUE(same(run(3, true, folder / "run"), run(3, true, {})));
  EXPECT_TRUE(throws([&] { run(4, true, folder / "run", false); }, {"drop_last"}));
}

DEVICE_TEST(Lora, AddsItsProductAndMerges) {
  Model model(input(2) | lora(linear(2, {.bias = false}), {.rank = 1, .alpha = 3, .dropout = 0.5}),
              {.device = device});
  const Tensor x = tensor_of({1, 2}, {1, 10});
  model.parameter("0.weight").set(tensor_of({2, 2}, {1, 2, 3, 4}));
  EXPECT_TRUE(same(model.predict(x), tensor_of({1, 2}, {21, 43})));
  model.parameter("0.lora_A.weight").set(tensor_of({1, 2}, {5, 6}));
  model.parameter("0.lora_B.weight").set(tensor_of({2, 1}, {1, -1}));
  const Tensor adapted = tensor_of({1, 2}, {21 + 195, 43 - 195});
  EXPECT_TRUE(same(model.predict(x), adapted));
  for (int merges = 0; merges < 2; ++merges) {
    merge_adapters(model);
    EXPECT_TRUE(same(model.parameter("0.weight").tensor(), tensor_of({2, 2}, {16, 20, -12, -14})));
    EXPECT_TRUE(same(model.predict(x), adapted));
  }
  Model plain(input(2) | linear(2)), shared(input(2) | lora(linear(2)) | tied("0.weight", linear(2)));
  EXPECT_TRUE(throws([&] { merge_adapters(plain); }, {"no adapter"}));
  EXPECT_TRUE(throws([&] { merge_adapters(shared); }, {"tied"}));
}

DEVICE_TEST(Lora, MergesOnlyWhatLeavesThePredictionsAlone) {
  const Model inner(input(4) | lora(linear(4), {.rank = 2, .alpha = 100}), {.device = device});
  Model outer(
      input(4) | lora(linear(4), {.rank = 2}) | as_layer([&](Value x) { return inner(x, Mode::eval); }),
      {.device = device});
  outer.initialize("0.lora_B.weight", normal(0, 1));
  const Tensor x = random_tensor({3, 4}, 1), before = outer.predict(x);
  merge_adapters(outer);
  EXPECT_TRUE(near(outer.predict(x), before, 1e-5));

  const auto with_and_without = [](Scope& self, Value in) {
    return self.apply("a", lora(linear(4)), in) + self.apply("a", linear(4), in);
  };
  Model shared(input(4) | with_and_without, {.device = device});
  EXPECT_TRUE(throws([&] { merge_adapters(shared); }, {"shared"}));
}

// tests/programs/tensorboard_test.py names a folder, and reads it with TensorBoard.
TEST(TensorBoard, WritesAFileForEachRun) {
  const TemporaryFolder temporary;
  const char* const kept = std::getenv("LAMINA_TENSORBOARD");
  const std::filesystem::path folder = kept != nullptr ? kept : temporary.path();
  const TensorBoard board(folder / "loop");
  board.add_scalar("größe/<b>", 0.25, -3);
  board.add_scalar("größe/<b>", 2, std::int64_t{1} << 40);
  board.add_image("picture", tensor_of({3, 1, 2}, {0, 1, 0.5, 2, -1, 0.2}), 7);
  EXPECT_TRUE(throws([&] { board.add_image("picture", list_of({1}), 8); }, {"an image must be"}));

  // The first run is lost after step 5, and the second resumes from step 3.
  for (const bool crashes : {true, false}) {
    Model model(input(2) | linear(1), {.device = Device::cpu()});
    const auto crash = [=](FitState& state) {
      if (crashes && state.steps == 5) throw Error("lost");
    };
    const FitOptions options{.epochs = 2,
                             .batch = 2,
                             .shuffle = false,
                             .validation = counting(5),
                             .progress = false,
                             .callbacks = {tensorboard_log(folder / "fit", 1), {.on_step = crash}},
                             .checkpoint = {temporary / "run"},
                             .metrics = {mean_target}};
    EXPECT_EQ(static_cast<bool>(throws([&] { fit(model, counting(6), mse(), Sgd{}, options); }, {"lost"})),
              crashes);
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "fit"), {}), 2);
  EXPECT_TRUE(throws([&] { TensorBoard(temporary / "run"); }, {"can't write"}));
}

}  // namespace
}  // namespace lamina::test::fit_options_test
