#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/fixtures/fixture.hpp"
#include "tests/support.hpp"

namespace lamina::test::fit_test {
namespace {

constexpr auto small_cnn = input(1, 4, 5) | conv2d(3, 3, {.padding = 1, .bias = false}) | batch_norm() |
                           relu() | max_pool2d(2) | flatten() | linear(3);

void expect_pytorch_run(Device device, Precision precision) {
  const Fixture fixture("training", "fit");
  const Dataset data(fixture["input"], fixture["target"]);
  Model model(small_cnn, {.device = device, .precision = precision});
  fixture.load(model, "before");
  const std::vector<Epoch> history =
      fit(model, data, cross_entropy(), Sgd{.rate = 0.05, .momentum = 0.9},
          {.epochs = 2, .batch = 4, .shuffle = false, .validation = data, .progress = false});
  ASSERT_EQ(history.size(), 2);

  const double tolerance = tolerance_of(precision);
  const auto expect_metrics = [&](const Metrics& metrics, int row) {
    const std::vector<double> expected = fixture["metrics"].rows(row, 1).to_vector<double>();
    EXPECT_NEAR(metrics.loss, expected[0], tolerance * expected[0]) << "row " << row;
    EXPECT_FLOAT_EQ(metrics.accuracy, expected[1]) << "row " << row;
  };
  expect_metrics(history[0].train, 0);
  expect_metrics(history[1].train, 1);
  expect_metrics(history[1].validation.value(), 2);
  expect_metrics(evaluate(model, data, cross_entropy(), {.batch = 4}), 2);
  EXPECT_TRUE(near(model.predict(fixture["input"]), fixture["output"], tolerance));
  EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance));
}

DEVICE_TEST(Fit, MatchesPyTorchInDouble) { expect_pytorch_run(device, Precision::f64); }
DEVICE_TEST(Fit, MatchesPyTorchInFloat) { expect_pytorch_run(device, Precision::f32); }

DEVICE_TEST(Fit, ShowsEverySampleOncePerEpoch) {
  const auto tally = [](Scope& self, Value x) {
    const Variable seen = self.state("seen", Tensor::full({23}, 0));
    seen.assign(seen + sum(cast(x == arange(23), DType::f32), 0));
    return self.apply("head", linear(1), x);
  };
  std::vector<double> numbers(23);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor x = tensor_of({23, 1}, numbers);
  for (const int batch : {5, 23, 100}) {
    Model model(inputs(input(1)), tally, {.device = device});
    fit(model, Dataset(x, x), mse(), Sgd{}, {.epochs = 3, .batch = batch, .progress = false});
    EXPECT_TRUE(same(model.parameter("seen").tensor(), Tensor::full({23}, 3))) << "batch " << batch;
  }
}

void expect_repeatable(Device device, Precision precision) {
  const Dataset data(random_tensor({300, 1, 4, 5}, 1), random_integers({300}, 0, 2, 2));
  const auto trained = [&](std::uint64_t seed) {
    Model model(small_cnn | dropout(0.1), {.device = device, .precision = precision, .seed = seed});
    fit(model, data, cross_entropy(), Adam{}, {.epochs = 2, .batch = 100, .progress = false});
    return snapshot(model);
  };
  const Snapshot first = trained(1);
  EXPECT_TRUE(same(trained(1), first));
  EXPECT_FALSE(same(trained(2), first));
}

DEVICE_TEST(Fit, OneSeedGivesTheSameBitsInFloat) { expect_repeatable(device, Precision::f32); }
DEVICE_TEST(Fit, OneSeedGivesTheSameBitsInBf16) { expect_repeatable(device, Precision::bf16); }

DEVICE_TEST(Fit, TwoCallsWithOneOptimizerEqualOne) {
  const Dataset data(random_tensor({12, 3}, 1), random_tensor({12, 2}, 2));
  const auto trained = [&](int calls, int epochs) {
    Model model(input(3) | linear(2), {.device = device, .seed = 1});
    Optimizer adam(Adam{.rate = 0.1}, model);
    for (int i = 0; i < calls; ++i) {
      fit(model, data, mse(), adam, {.epochs = epochs, .batch = 4, .shuffle = false, .progress = false});
    }
    return snapshot(model);
  };
  EXPECT_TRUE(same(trained(2, 1), trained(1, 2)));
}

DEVICE_TEST(Fit, EvaluationWeighsSamplesNotBatches) {
  const Model model(input(1) | identity(), {.device = device});
  const Dataset data(tensor_of({3, 1}, {1, 1, 4}), tensor_of({3, 1}, {0, 0, 0}));
  const Metrics metrics = evaluate(model, data, mse(), {.batch = 2});
  EXPECT_EQ(metrics.loss, 6);
  EXPECT_TRUE(std::isnan(metrics.accuracy));
}

/// Five samples whose outputs give class 1 these chances.
const std::vector<double> chances{0.8, 0.4, 0.9, 0.3, 0.6};

/// Evaluates `loss` in batches of two.
void expect_metrics(Device device, const Tensor& outputs, const Tensor& targets, const Loss& loss,
                    double mean, double accuracy) {
  const Model model(input(outputs.shape()[1]) | identity(), {.device = device, .precision = Precision::f64});
  const Metrics metrics = evaluate(model, Dataset(outputs, targets), loss, {.batch = 2});
  EXPECT_NEAR(metrics.loss, mean, tolerance_of(Precision::f64));
  EXPECT_FLOAT_EQ(metrics.accuracy, accuracy);
}

DEVICE_TEST(Fit, MetricsFollowWhatTheLossCounts) {
  std::vector<double> logs;
  for (const double chance : chances) logs.insert(logs.end(), {std::log(1 - chance), std::log(chance)});
  const Tensor logits = tensor_of({5, 2}, logs);
  // The second batch is ignored as a whole.
  expect_metrics(device, logits, list_of({1, 1, 9, 9, 1}, DType::u8), cross_entropy({.ignore_index = 9}),
                 -std::log(0.8 * 0.4 * 0.6) / 3, 2.0 / 3);
  expect_metrics(device, logits, list_of({1, 1, 0, 0, 0}, DType::u8),
                 cross_entropy({.weight = {1, 3}, .ignore_index = 9}),
                 -(3 * std::log(0.8 * 0.4) + std::log(0.1 * 0.7 * 0.4)) / 9, 0.4);
  expect_metrics(device, logits, list_of({1, 1, 0, 0, 0}, DType::u8), cross_entropy({.weight = {1, 3}}),
                 -(3 * std::log(0.8 * 0.4) + std::log(0.1 * 0.7 * 0.4)) / 9, 0.4);
  expect_metrics(device, logits, tensor_of({5, 2}, {0, 1, 1, 0, 0, 1, 1, 0, 0.75, 0.25}), cross_entropy(),
                 -(std::log(0.8 * 0.6 * 0.9 * 0.7) + 0.75 * std::log(0.4) + 0.25 * std::log(0.6)) / 5, 0.8);

  // The accuracy is against the data set's labels, not against a teacher.
  const auto distilled = [](Value output, Value labels) {
    const Value taught = cross_entropy(output, softmax(-output, 1));
    return 0 * taught + cross_entropy(output, labels);
  };
  expect_metrics(device, logits, list_of({1, 0, 1, 0, 0}, DType::u8), distilled,
                 -std::log(0.8 * 0.6 * 0.9 * 0.7 * 0.4) / 5, 0.8);
}

DEVICE_TEST(Fit, BinaryLossesHaveAnAccuracy) {
  std::vector<double> odds = chances;
  for (double& x : odds) x = std::log(x / (1 - x));
  const Tensor targets = tensor_of({5, 1}, {1, 1, 1, 0, 1});
  const double mean = -std::log(0.8 * 0.4 * 0.9 * 0.7 * 0.6) / 5;
  const auto own = [](Value output, Value target) { return binary_cross_entropy(sigmoid(output), target); };
  expect_metrics(device, tensor_of({5, 1}, chances), targets, binary_cross_entropy(), mean, 0.8);
  expect_metrics(device, tensor_of({5, 1}, odds), targets, binary_cross_entropy_with_logits(), mean, 0.8);
  expect_metrics(device, tensor_of({5, 1}, odds), targets, own, mean, 0.8);
}

DEVICE_TEST(Fit, AnyFunctionIsALoss) {
  const auto hinge = [](Value output, Value labels) {
    return mean(relu(1 - where(labels == 1, 1, -1) * sum(output, 1)));
  };
  expect_metrics(device, tensor_of({3, 2}, {0, 3, 0.5, 0, 0, -1}), list_of({1, 1, 0}, DType::i32), hinge,
                 0.5 / 3, 2.0 / 3);
}

DEVICE_TEST(Fit, ABatchOfIgnoredLabelsHasNoGradient) {
  const Tensor x = random_tensor({4, 2}, 1);
  const Tensor labels = list_of({0, 2, -100, -100}, DType::i32);
  const auto trained = [&](std::int64_t first, std::int64_t count) {
    Model model(input(2) | linear(3), {.device = device, .seed = 1});
    const std::vector<Epoch> history = fit(model, Dataset(x.rows(first, count), labels.rows(first, count)),
                                           cross_entropy({.ignore_index = -100}), Sgd{.rate = 0.1},
                                           {.epochs = 2, .batch = 2, .shuffle = false, .progress = false});
    return std::pair(snapshot(model), history[1].train.loss);
  };
  const auto [weights, loss] = trained(0, 4);
  const auto [expected_weights, expected_loss] = trained(0, 2);
  EXPECT_TRUE(same(weights, expected_weights));
  EXPECT_EQ(loss, expected_loss);
  EXPECT_TRUE(std::isnan(trained(2, 2).second));
}

DEVICE_TEST(Fit, ValidatesWithTheAverageIfAsked) {
  Model model(input(1) | linear(1, {.bias = false}), {.device = device});
  model.parameter("0.weight").set(8);
  const Dataset data(tensor_of({1, 1}, {1}), tensor_of({1, 1}, {0}));
  Optimizer sgd(Sgd{.rate = 1}, model, {.average_decay = 0.75});
  const FitOptions options{.epochs = 2, .validation = data, .progress = false, .validate_average = true};
  EXPECT_EQ(fit(model, data, l1_loss(), sgd, options)[1].validation.value().loss, 0.75 * 7 + 0.25 * 6);
  EXPECT_TRUE(throws([&] { fit(model, data, l1_loss(), Sgd{}, options); }, {"average_decay"}));
  EXPECT_EQ(model.parameter("0.weight").item(), 6);
}

DEVICE_TEST(Fit, ABadLabelThrows) {
  Model model(input(2) | linear(3), {.device = device});
  const Snapshot before = snapshot(model);
  const Dataset data(random_tensor({4, 2}, 1), list_of({0, 1, 7, 2}, DType::i32));
  EXPECT_TRUE(throws([&] { fit(model, data, cross_entropy(), Sgd{}, {.progress = false}); }, {"label", "7"}));
  EXPECT_TRUE(throws([&] { evaluate(model, data, cross_entropy()); }, {"label", "7"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

TEST(Fit, RefusesWhatItCannotTrainOn) {
  Model model(input(2) | linear(1), {.device = Device::cpu()});
  const Snapshot before = snapshot(model);
  const Tensor x = random_tensor({4, 2}, 1);
  const Tensor y = random_tensor({4, 1}, 2);
  const auto train = [&](const Dataset& data, const FitOptions& options) {
    return [=, &model] { fit(model, data, mse(), Sgd{}, options); };
  };
  EXPECT_TRUE(throws(train(Dataset(x), {}), {"field"}));
  EXPECT_TRUE(throws(train(Dataset(x.rows(0, 0), y.rows(0, 0)), {}), {"empty"}));
  EXPECT_TRUE(throws(train(Dataset(x, y), {.epochs = -1}), {"epochs"}));
  EXPECT_TRUE(throws(train(Dataset(x, y), {.batch = 0}), {"batch"}));
  EXPECT_TRUE(throws(train(Dataset(x, x), {}), {"mse", "[4, 1]", "[4, 2]"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

TEST(Fit, RefusesAnOptimizerOfAnotherModel) {
  Model model(input(2) | linear(1), {.device = Device::cpu()});
  const Model other(input(2) | linear(1), {.device = Device::cpu()});
  const Dataset data(random_tensor({4, 2}, 1), random_tensor({4, 1}, 2));
  Optimizer wrong(Sgd{}, other);
  EXPECT_TRUE(throws([&] { fit(model, data, mse(), wrong); }, {"optimizer", "none of the model's"}));

  Optimizer only_bias(Sgd{}, std::vector{model.parameter("0.bias")});
  const Snapshot before = snapshot(model);
  fit(model, data, mse(), only_bias, {.progress = false});
  EXPECT_FALSE(same(snapshot(model), before));
}

TEST(Fit, NoOptionMovesAFrozenParameter) {
  Model model(input(2) | linear(2) | linear(1), {.device = Device::cpu()});
  const Dataset data(random_tensor({8, 2}, 1), random_tensor({8, 1}, 2));
  Optimizer adam(AdamW{}, model, {.clip_norm = 1, .accumulate = 2, .average_decay = 0.9});
  const auto train = [&] { fit(model, data, mse(), adam, {.batch = 2, .progress = false}); };
  const Snapshot before = snapshot(model);
  const auto expect_only_the_head_moved = [&] {
    EXPECT_TRUE(same(model.parameter("0.weight").tensor(), before.at("0.weight")));
    EXPECT_FALSE(same(model.parameter("1.weight").tensor(), before.at("1.weight")));
  };
  model.freeze("0");
  train();
  expect_only_the_head_moved();
  adam.with_average(expect_only_the_head_moved);
  model.freeze();
  EXPECT_TRUE(throws(train, {"none of the model's", "frozen"}));
}

TEST(Fit, RefusesAnEmptyLoss) {
  Model model(input(2) | linear(1), {.device = Device::cpu()});
  const Dataset data(random_tensor({4, 2}, 1), random_tensor({4, 1}, 2));
  EXPECT_TRUE(throws([&] { fit(model, data, Loss{}, Sgd{}); }, {"loss", "empty"}));
  EXPECT_TRUE(throws([&] { evaluate(model, data, Loss{}); }, {"loss", "empty"}));
}

DEVICE_TEST(Fit, RefusesAValidationSetBeforeTraining) {
  Model model(input(2) | linear(3), {.device = device});
  const Snapshot before = snapshot(model);
  const Tensor x = random_tensor({4, 2}, 1);
  const Tensor y = list_of({0, 1, 2, 1}, DType::i32);
  for (const Dataset& validation :
       {Dataset(x), Dataset(random_tensor({4, 5}, 1), y), Dataset(x, list_of({0, 1, 2, 3}, DType::i32))}) {
    EXPECT_TRUE(throws([&] { fit(model, Dataset(x, y), cross_entropy(), Sgd{}, {.validation = validation}); },
                       {"validation set"}));
  }
  EXPECT_TRUE(same(snapshot(model), before));
}

TEST(Fit, PrintsPlainLinesOffATerminal) {
  Model model(input(2) | linear(1), {.device = Device::cpu()});
  const Dataset data(random_tensor({4, 2}, 1), random_tensor({4, 1}, 2));
  const auto printed = [&](bool progress) {
    testing::internal::CaptureStdout();
    fit(model, data, mse(), Sgd{}, {.epochs = 3, .progress = progress});
    return testing::internal::GetCapturedStdout();
  };
  const std::string text = printed(true);
  EXPECT_EQ(std::ranges::count(text, '\n'), 3) << text;
  EXPECT_EQ(text.find_first_of("\r\033"), std::string::npos) << text;
  EXPECT_EQ(printed(false), "");
}

DEVICE_TEST(Fit, GivesNoAccuracyForMetricLearning) {
  Model model(input(2) | linear(4), {.device = device});
  const Dataset data(random_tensor({6, 2}, 1), list_of({0, 1, 0, 1, 1, 0}, DType::i32));
  const auto accuracy = [&](const Loss& loss) {
    return fit(model, data, loss, Sgd{}, {.progress = false})[0].train.accuracy;
  };
  const auto contrastive = [](Value points, Value labels) {
    const Value distance = norm(unsqueeze(points, 0) - unsqueeze(points, 1), {2});
    return mean(where(unsqueeze(labels, 0) == unsqueeze(labels, 1), distance, maximum(1 - distance, 0)));
  };
  const Variable centres(random_tensor({2, 4}, 2));
  const auto to_centres = [&](Value points, Value labels) {
    return mean(square(points - index_select(centres, 0, labels)));
  };
  const auto of_pairs = [](Value points, Value alike) {
    return mean(norm(slice(points, 1, 0, 2) - slice(points, 1, 2, 4), {1}) * (2 * alike - 1));
  };
  for (const Loss& loss : std::vector<Loss>{contrastive, to_centres, of_pairs})
    EXPECT_TRUE(std::isnan(accuracy(loss)));
  const auto own_cross_entropy = [](Value scores, Value labels) {
    return -mean(log_softmax(scores, 1) * (unsqueeze(labels, 1) == arange(4)));
  };
  EXPECT_GE(accuracy(own_cross_entropy), 0);
}

}  // namespace
}  // namespace lamina::test::fit_test
