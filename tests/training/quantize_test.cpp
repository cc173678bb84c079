#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/plan/threads.hpp"
#include "tests/support.hpp"

namespace lamina::test::quantize_test {
namespace {

/// Whole numbers with 127 or -127 in each row, so that every scale is exactly 1.
Tensor levels(std::int64_t rows, std::int64_t depth, unsigned seed) {
  std::vector<float> all = random_integers({rows, depth}, -127, 127, seed).to_vector<float>();
  for (std::int64_t row = 0; row < rows; ++row) all[row * depth + row % depth] = row % 2 == 0 ? 127 : -127;
  return {{rows, depth}, all};
}

Model layer_with(const Tensor& weight, Device device) {
  const Model model(input(weight.shape()[1]) | linear(static_cast<int>(weight.shape()[0]), {.bias = false}),
                    {.device = device});
  model.parameter("0.weight").set(weight);
  return quantize(model);
}

Tensor product_in_integers(const Tensor& x, const Tensor& weight) {
  const std::vector<int> a = x.to_vector<int>(), b = weight.to_vector<int>();
  const std::int64_t depth = x.shape()[1];
  std::vector<float> sums;
  for (auto row = a.begin(); row != a.end(); row += depth) {
    for (auto filter = b.begin(); filter != b.end(); filter += depth)
      sums.push_back(static_cast<float>(std::inner_product(row, row + depth, filter, 0)));
  }
  return {{x.shape()[0], weight.shape()[0]}, sums};
}

DEVICE_TEST(Quantized, SumsAreExactIntegers) {
  std::mt19937 random(0);
  for (unsigned seed = 0; seed < (device.is_cuda() ? 6U : 30U); ++seed) {
    const auto up_to = [&](int most) { return static_cast<std::int64_t>(1 + random() % most); };
    const std::int64_t depth = up_to(std::array{20, 200, 2500}.at(seed % 3));
    const Tensor weight = levels(up_to(depth < 200 ? 600 : 40), depth, seed);
    const Tensor x = levels(up_to(seed % 2 == 0 ? 5 : 70), depth, 99 + seed);
    const Threads threads(1 + seed % 4);
    const Model model = layer_with(weight, device);
    const Tensor expected = product_in_integers(x, weight);
    EXPECT_TRUE(same(model.predict(x), expected)) << x.shape() << " by " << weight.shape();
    if (seed < 6) {
      EXPECT_TRUE(same(Step([&](Value in) { return model(in, Mode::eval); }, {.plain = true})(x), expected));
    }
  }
}

TEST(Quantized, ManyRowsAreExactOnTheCpu) {
  const Threads threads(3);
  for (const auto& [rows, columns, depth] :
       {std::array{16, 32, 2}, {32, 1000, 130}, {47, 45, 3200}, {125, 70, 64}}) {
    const Tensor weight = levels(columns, depth, 1), x = levels(rows, depth, 2);
    EXPECT_TRUE(same(layer_with(weight, Device::cpu()).predict(x), product_in_integers(x, weight))) << rows;
  }
}

DEVICE_TEST(Quantized, TheLargestSumsDontSaturate) {
  constexpr std::int64_t depth = 1 << 17;
  const Model model = layer_with(Tensor::full({2, depth}, 127), device);
  for (const int sign : {1, -1}) {
    EXPECT_TRUE(same(model.predict(Tensor::full({1, depth}, 127 * sign)),
                     Tensor::full({1, 2}, 127.0 * 127 * depth * sign)));
  }
}

DEVICE_TEST(Quantized, EachRowAndEachOutputHasItsScale) {
  const Model model = layer_with(tensor_of({3, 2}, {254, 100.9, 0.127, -0.0504, 0, 0}, DType::f32), device);
  EXPECT_TRUE(same(model.parameter("0.weight").tensor(), tensor_of({3, 2}, {255, 178, 255, 78, 128, 128})));
  EXPECT_TRUE(near(model.parameter("0.weight_scale").tensor(), list_of({2, 0.001, 0}), 1e-6));
  // The rows become (127, 10) * 0.01, zeros, and (-1, 127) * 1000.
  const Tensor y = model.predict(tensor_of({3, 2}, {1.27, 0.104, 0, 0, -1400, 127'000}, DType::f32));
  const std::vector<double> expected{16'629 * 0.02, 15'629e-5, 0, 0, 0, 0, 6223 * 2000.0, -6477, 0};
  for (std::size_t at = 0; const double found : y.to_vector<double>()) {
    EXPECT_NEAR(found, expected[at], 1e-6 * std::abs(expected[at]));
    ++at;
  }
  const std::vector<float> spoilt =
      model.predict(tensor_of({2, 2}, {NAN, 1, 1, 0}, DType::f32)).to_vector<float>();
  EXPECT_TRUE(std::isnan(spoilt[0]));
  EXPECT_NEAR(spoilt[3], 254, 1e-3);
}

constexpr auto language = input<int>(6) | named("table", embedding(40, 32)) |
                          transformer_block(2, {.hidden = 48, .causal = true}) | lstm(32) |
                          tied("table.weight", linear(40));

DEVICE_TEST(Quantized, CoversAttentionLoopsAndTiedTables) {
  const Model model(language, {.device = device, .seed = 1});
  const Model small = quantize(model);
  for (const auto& [path, variable] : small.state())
    EXPECT_EQ(variable.dtype(), variable.shape().rank() == 2 ? DType::u8 : DType::f32) << path;
  EXPECT_EQ(small.parameter("3.weight"), small.parameter("table.weight"));
  const Tensor x = random_integers({3, 6}, 0, 39, 1);
  EXPECT_TRUE(near(small.predict(x), model.predict(x), 0.03));
  EXPECT_FALSE(same(small.predict(x), model.predict(x)));
  EXPECT_EQ(summary(small).parameters, summary(model).parameters);
  EXPECT_EQ(summary(small).flops, summary(model).flops);
}

DEVICE_TEST(Quantized, SavesAQuarterAndLoads) {
  const TemporaryFolder folder;
  const auto network =
      input(1, 10, 10) | conv2d(4, 3) | batch_norm() | flatten() | linear(300) | relu() | linear(10);
  Model model(network, {.device = device, .seed = 1});
  model.metadata()["classes"] = "ten";
  Model small = quantize(model);
  EXPECT_TRUE(same(small.parameter("0.weight").tensor(), model.parameter("0.weight").tensor()));
  model.save(folder / "real");
  small.save(folder / "int8");
  EXPECT_LT(file_size(folder / "int8"), 0.27 * static_cast<double>(file_size(folder / "real")));

  const Tensor x = random_tensor({5, 1, 10, 10}, 1, DType::f32);
  const Model built(network, {.device = device}, Pretrained{folder / "int8"});
  EXPECT_TRUE(same(built.predict(x), small.predict(x)));
  EXPECT_EQ(built.metadata(), model.metadata());
  Model other = quantize(Model(network, {.device = device, .seed = 2}));
  other.load(folder / "int8");
  EXPECT_TRUE(same(snapshot(other), snapshot(small)));
  EXPECT_TRUE(
      throws([&] { model.load(folder / "int8", {.partial = true}); }, {"int8", "quantised", "Pretrained"}));
  EXPECT_TRUE(throws([&] { small.load(folder / "real", {.partial = true}); }, {"real", "quantised"}));
}

TEST(Quantized, AFileOfVersion2Opens) {
  const Model model(input(2) | linear(3, {.bias = false}), {.device = Device::cpu()},
                    Pretrained{"tests/fixtures/version2/int8.safetensors"});
  EXPECT_TRUE(
      same(model.predict(tensor_of({1, 2}, {127, 10})), tensor_of({1, 3}, {2 * 16'629, 15'629 / 4.0, 0})));
}

TEST(Quantized, OnlyPredicts) {
  const Model model(input(3) | linear(2), {.device = Device::cpu()});
  Model small = quantize(model);
  const Tensor x = random_tensor({4, 3}, 1);
  const Dataset data(x, random_integers({4}, 0, 1, 1));
  EXPECT_TRUE(throws([&] { fit(small, data, cross_entropy(), Sgd{}, {.progress = false}); }, {"quantised"}));
  const auto slope = [&](Value in) { return gradient(sum(small(in, Mode::eval)), in); };
  EXPECT_TRUE(throws([&] { run_once(Device::cpu(), slope, x); }, {"quantised"}));
  EXPECT_TRUE(throws([&] { small.blend_from(small, 0.5); }, {"quantised"}));
  EXPECT_TRUE(throws([&] { small.initialize("0", zeros()); }, {"quantised"}));
  EXPECT_TRUE(throws([&] { quantize(small); }, {"already"}));
  EXPECT_TRUE(throws([&] { quantize(Model(input(1, 3, 3) | conv2d(2, 1))); }, {"no linear layer"}));
  EXPECT_NEAR(evaluate(small, data, cross_entropy()).loss, evaluate(model, data, cross_entropy()).loss, 0.01);
}

}  // namespace
}  // namespace lamina::test::quantize_test
