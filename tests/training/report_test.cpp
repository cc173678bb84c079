#include <zlib.h>

#include <cmath>
#include <fstream>
#include <iterator>

#include "framework/training/metrics/tally.hpp"
#include "tests/fixtures/fixture.hpp"

namespace lamina::test::report_test {
namespace {

/// A model whose output is its input, for samples like those of `x`.
Model echo(const Tensor& x, Device device = Device::cpu()) {
  return Model(inputs(input(x.shape().erased(0))), [](Scope&, Value in) { return in; }, {.device = device});
}

Assessment assessed(const Tensor& x, const Tensor& target, const Loss& loss,
                    const AssessOptions& options = {}, Device device = Device::cpu()) {
  return assess(echo(x, device), Dataset(x, target), loss, options);
}

template <class Field>
Tensor each(const Assessment& found, Field Mistake::* field) {
  std::vector<double> values;
  values.reserve(found.mistakes.size());
  for (const Mistake& mistake : found.mistakes) values.push_back(mistake.*field);
  return list_of(values);
}

DEVICE_TEST(Assess, MatchesPyTorchOnPixelsWithIgnoredLabels) {
  const Fixture torch("twin", "metrics");
  const Assessment found = assessed(torch["scores"], torch["labels"], cross_entropy({.ignore_index = -100}),
                                    {.batch = 10, .top_k = 4, .mistakes = 5}, device);
  EXPECT_NEAR(found.metrics.loss, torch["loss"].item(), 1e-5);
  EXPECT_NEAR(found.metrics.accuracy, found.top_k.at(0), 1e-6);
  EXPECT_TRUE(std::isnan(found.metrics.mae) && std::isnan(found.metrics.rmse));
  EXPECT_TRUE(near(list_of(found.top_k), torch["top_k"]));
  EXPECT_TRUE(same(found.confusion, torch["confusion"]));
  EXPECT_TRUE(same(each(found, &Mistake::sample), torch["worst"]));
  EXPECT_TRUE(near(each(found, &Mistake::error), torch["errors"], 1e-5));
  EXPECT_TRUE(
      same(found.mistakes[0].input, torch["scores"].rows(found.mistakes[0].sample, 1).reshape({6, 2})));
}

TEST(Assess, AgreesWithEvaluateOnTiedScoresAlongAnyAxis) {
  for (int seed = 0; seed < 6; ++seed) {
    const Tensor x = random_integers({9, 3, 3, 3}, 0, 2, seed, DType::f32);
    const Tensor labels = random_integers({9, 3, 3}, 0, 2, seed + 9);
    const Loss loss = cross_entropy({.axis = seed % 3});
    const Assessment found = assessed(x, labels, loss, {.batch = seed + 1});
    const std::vector<double> counts = found.confusion.to_vector<double>();
    const double accuracy = evaluate(echo(x), Dataset(x, labels), loss).accuracy;
    EXPECT_NEAR((counts[0] + counts[4] + counts[8]) / 81, accuracy, 1e-6);
    EXPECT_NEAR(found.top_k.at(0), accuracy, 1e-6);
    EXPECT_EQ(found.top_k.at(2), 1);
  }
}

TEST(Assess, RanksTiesByClassAndMistakesByErrorThenPlace) {
  const Tensor x = tensor_of({5, 3}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, NAN, 0, 0});
  const Tensor shares = tensor_of({5, 3}, {1, 0, 0, 0, 0.6, 0.4, 0, 0, 1, 0, 1, 0, 1, 0, 0});
  for (const Tensor& target : {list_of({0, 1, 2, 1, 0}, DType::u8), shares}) {
    const Assessment found = assessed(x, target, cross_entropy());
    EXPECT_EQ(found.top_k, (std::vector{0.4, 0.8, 1.0}));
    EXPECT_TRUE(same(each(found, &Mistake::sample), list_of({4, 3, 1, 2})));
    EXPECT_NEAR(found.mistakes.at(2).confidence, 1.0 / 3, 1e-6);
    EXPECT_NEAR(found.mistakes.at(2).error, std::log(3), 1e-6);
  }
}

DEVICE_TEST(Assess, CountsBinaryLabelsAsTwoClasses) {
  const Tensor target = tensor_of({3, 2}, {1, 0, 1, 0, 0, 1});
  const Tensor shares = tensor_of({3, 2}, {1, 0, 0.5, 0.9, 0.2, 0.25});
  const Tensor logits = tensor_of({3, 2}, {50, -50, 0, std::log(9), -std::log(4), -std::log(3)});
  for (const Assessment& found : {assessed(shares, target, binary_cross_entropy(), {}, device),
                                  assessed(logits, target, binary_cross_entropy_with_logits(), {}, device)}) {
    EXPECT_TRUE(same(found.confusion, tensor_of({2, 2}, {2, 1, 2, 1})));
    EXPECT_TRUE(near(each(found, &Mistake::error), list_of({std::log(20), std::log(4)}), 1e-5));
    EXPECT_TRUE(near(each(found, &Mistake::confidence), list_of({0.9, 0.75}), 1e-5));
    EXPECT_TRUE(same(each(found, &Mistake::element), list_of({1, 1})));
  }
}

DEVICE_TEST(Assess, MeasuresARegression) {
  const Tensor x = tensor_of({3, 2}, {1, 2, 3, 4, 5, 6}), target = tensor_of({3, 2}, {1, 2, -1, 5, 5, 9});
  const Assessment found = assessed(x, target, huber(), {.batch = 2}, device);
  for (const Metrics& metrics : {found.metrics, evaluate(echo(x, device), Dataset(x, target), mse())}) {
    EXPECT_NEAR(metrics.mae, 8.0 / 6, 1e-6);
    EXPECT_NEAR(metrics.rmse, std::sqrt(26.0 / 6), 1e-6);
    EXPECT_TRUE(std::isnan(metrics.accuracy));
  }
  EXPECT_TRUE(found.top_k.empty() && found.confusion.shape().size() == 0);
  EXPECT_TRUE(same(each(found, &Mistake::error), list_of({5, 3})));
  EXPECT_TRUE(same(each(found, &Mistake::target), list_of({-1, 9})));
  EXPECT_TRUE(same(each(found, &Mistake::predicted), list_of({3, 6})));
}

TEST(Assess, KeepsToItsLimits) {
  const Tensor x = Tensor::full({1, 2049}, 0), label = list_of({3}, DType::i32);
  const Assessment found = assessed(x, label, cross_entropy());
  EXPECT_EQ(found.confusion.shape().size(), 0);
  EXPECT_EQ(found.top_k, (std::vector<double>{0, 0, 0, 1, 1}));
  const Loss own = [](Value output, Value) { return mean(output); };
  EXPECT_TRUE(assessed(x, list_of({0.5}), own).mistakes.empty());
  EXPECT_TRUE(throws([&] { assessed(x, list_of({-1}, DType::i32), own); }, {"-1"}));
  EXPECT_TRUE(throws([&] { assessed(x, label, own, {.top_k = 0}); }, {"top_k"}));
  EXPECT_TRUE(throws([&] { assessed(x, label, own, {.batch = 0}); }, {"batch"}));
  EXPECT_TRUE(throws([&] { assess(echo(x), Dataset(x), own); }, {"target"}));
}

TEST(Tally, IsRestoredWithoutATrace) {
  detail::Tally tally, restored;
  const Model model(input(2) | identity(), {.device = Device::cpu()});
  const auto count = [&](Value x, Value label) {
    tally.add(model, Mode::eval, cross_entropy({.ignore_index = 9}), {x, label});
  };
  run_once(Device::cpu(), count, tensor_of({3, 2}, {0, 0, 0, 0, 0, 0}), list_of({0, 1, 9}, DType::i32));
  for (std::size_t i = 0; i < tally.state().size(); ++i)
    restored.state()[i].variable.set(tally.state()[i].variable.tensor());
  EXPECT_NEAR(restored.metrics(3).loss, std::log(2), 1e-6);
  EXPECT_EQ(restored.metrics(3).accuracy, 0.5);
}

std::string page_of(const std::vector<Epoch>& history, const Assessment& found,
                    const ReportOptions& options = {}) {
  const TemporaryFolder folder;
  write_report(folder / "report.html", history, found, options);
  std::ifstream file(folder / "report.html");
  return {std::istreambuf_iterator<char>(file), {}};
}

testing::AssertionResult holds(const std::string& page, const std::vector<std::string>& present,
                               const std::vector<std::string>& absent = {}) {
  for (const std::string& part : present) {
    if (page.find(part) == std::string::npos) return testing::AssertionFailure() << "it lacks " << part;
  }
  for (const std::string& part : absent) {
    if (page.find(part) != std::string::npos) return testing::AssertionFailure() << "it has " << part;
  }
  return testing::AssertionSuccess();
}

/// The first picture's only row, if that has a single pixel: a filter's number, then red, green and blue.
std::vector<Bytef> first_pixel(const std::string& page) {
  const std::string digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string png;
  unsigned bits = 0, count = 0;
  for (std::size_t at = page.find("base64,") + 7; digits.find(page.at(at)) != std::string::npos; ++at) {
    bits = bits << 6 | digits.find(page[at]);
    count += 6;
    if (count >= 8) png.push_back(static_cast<char>(bits >> (count -= 8)));
  }
  EXPECT_TRUE(png.starts_with("\x89PNG") && png.ends_with("IEND\xae\x42\x60\x82"));
  const std::string stream = png.substr(png.find("IDAT") + 4);
  std::vector<Bytef> row(4);
  uLongf size = row.size();
  EXPECT_EQ(uncompress(row.data(), &size, reinterpret_cast<const Bytef*>(stream.data()), stream.size()),
            Z_OK);
  return {row.begin() + 1, row.end()};
}

TEST(Report, ShowsPicturesAndKeepsNamesAsText) {
  const Tensor x = tensor_of({2, 3, 1, 1}, {-1, 0, 4, 3, 0, 0});
  const Assessment found = assessed(x, tensor_of({2, 1, 1}, {0, 0}, DType::i32), cross_entropy());
  const std::string page =
      page_of({{.train = {1, 0.5}, .validation = Metrics{2, 0.25}}}, found,
              {"</title><u>", {"a&b", "\"><u>", "{}犬"}, [](std::int64_t) { return "<u>.png"; }});
  EXPECT_TRUE(holds(page,
                    {"50.00%", "a&#38;b", "predicted {}犬", "&#60;u&#62;.png", "validation, epoch 1: 25<"},
                    {"<u>", "http", "<script", "MAE", "nan"}));
  EXPECT_EQ(first_pixel(page), (std::vector<Bytef>{0, 51, 255}));
}

TEST(Report, DrawsManyClassesAndNamesTheirConfusions) {
  const Assessment found =
      assessed(Tensor::full({3, 120}, 0), list_of({0, 77, 77}, DType::i32), cross_entropy());
  EXPECT_TRUE(holds(page_of({}, found), {"alt=\"120 classes\"", "<td>77</td><td>0</td><td>2</td>", "top-5"},
                    {"<svg"}));
}

TEST(Report, SurvivesAnyNumbers) {
  const Assessment found = assessed(tensor_of({2, 1}, {NAN, 2}), tensor_of({2, 1}, {1, 4.5}), mse());
  EXPECT_TRUE(
      holds(page_of({}, found), {"<td>1</td><td>NaN</td>", "<td>4.5</td><td>2</td><td>2.5</td>", "RMSE"}));
  const std::vector<double> losses{0, -3, 1, 1 + 1e-15, 5e-324, 1e-299, 9e299, -1e308, HUGE_VAL, NAN};
  for (const double first : losses) {
    for (const double second : losses) {
      const std::string page = page_of({{.train = {first, NAN}}, {.train = {second, NAN}}}, {});
      EXPECT_TRUE(holds(page, {"<svg"}, {"nan\"", "nanH", "inf\"", "infH", "y=\"-", "Accuracy"}))
          << first << " " << second;
      EXPECT_LT(page.size(), 6000U);
    }
  }
  EXPECT_TRUE(throws([] { write_report("no/such/report.html", {}, {}); }, {"no/such/report.html"}));
}

}  // namespace
}  // namespace lamina::test::report_test
