// Graphs and uses at the edge of what the plan expects.

#include <atomic>
#include <thread>

#include "framework/core/runtime.hpp"
#include "framework/graph/trace.hpp"
#include "tests/support.hpp"

namespace lamina::test::limits_test {
namespace {

DEVICE_TEST(PlanLimits, ALongChainOfStencilsStaysSmall) {
  constexpr int rounds = 24;
  const auto spread = [](Value x) {
    for (int i = 0; i < rounds; ++i) x = pad(x, 0, 1, -1) + pad(x, 0, -1, 1);
    return x;
  };
  std::vector<double> expected(32, 1);
  for (int i = 0; i < rounds; ++i) {
    const std::vector<double> old = expected;
    for (int at = 0; at < 32; ++at) expected[at] = (at > 0 ? old[at - 1] : 0) + (at < 31 ? old[at + 1] : 0);
  }
  EXPECT_TRUE(same(run_once(device, spread, Tensor::full({32}, 1, DType::f64)), list_of(expected)));
}

DEVICE_TEST(PlanLimits, OffsetsPastThirtyTwoBits) {
  constexpr std::int64_t far = std::int64_t{1} << 32;
  const auto function = [](Value x) {
    return std::array{pad(x, 0, far, -far, 9), gradient(sum(slice(x, 0, 0, 3, far)), x)};
  };
  const Results results = run_once(device, function, list_of({1, 2, 3}));
  EXPECT_TRUE(same(results[0], list_of({9, 9, 9})));
  EXPECT_TRUE(same(results[1], list_of({1, 0, 0})));
}

// Only a few pages of the tensor are ever touched.
DEVICE_TEST(PlanLimits, ViewsOfATensorPastTwoBillionElements) {
  constexpr std::int64_t side = 47'000;
  const Variable large = detail::VariableState::adopt(Tensor::empty({side * side}, DType::u8, device));
  const Tensor places = list_of({5, side * side - 1, side * (side - 1) + 2}, DType::i64);
  Step([&](Value at, Value x) { large.assign(scatter(large, 0, at, x)); })(places,
                                                                           list_of({1, 2, 3}, DType::u8));
  const auto function = [&](Value at) {
    const Value moved = reshape(transpose(reshape(large, {side, side}), 0, 1), {side / 4, side * 4});
    return index_select(reshape(transpose(moved, 0, 1), {-1}), 0, at);
  };
  // Element [r, c] becomes [c / 4, c % 4 * side + r], and that is transposed again.
  const auto moved_to = [](std::int64_t r, std::int64_t c) {
    const std::int64_t position = (c % 4 * side + r) * (side / 4) + c / 4;
    return static_cast<double>(position);
  };
  EXPECT_TRUE(same(Step(function)(list_of(
                       {moved_to(0, 5), moved_to(side - 1, side - 1), moved_to(side - 1, 2)}, DType::i64)),
                   list_of({1, 2, 3})));
}

DEVICE_TEST(PlanLimits, AFaultNamesItsLayerAndLeavesOtherStepsAlone) {
  const Model model(input<int>(2) | named("words", embedding(10, 4)), {.device = device});
  Step other([](Value x, Value at) { return index_select(x, 0, at); }, {.device = device});
  const auto both = [&] {
    model.predict(tensor_of({1, 2}, {3, 12}, DType::i32));
    detail::runtime(device).wait();  // only a GPU gets here, and now its report is waiting
    EXPECT_NO_THROW(other(list_of({1, 2}), list_of({1}, DType::i32)));
    device.synchronize();
  };
  EXPECT_TRUE(throws(both, {"layer words: index 12 is out of range", "0 to 9"}));
  EXPECT_NO_THROW(device.synchronize());
}

DEVICE_TEST(PlanLimits, NumbersDoNotWrap) {
  const auto function = [](Value bytes, Value ints) {
    return std::array{minimum(bytes, 300), where(bytes > 100, bytes, -1), ints < 3'000'000'000};
  };
  const Results results = run_once(device, function, list_of({10, 200}, DType::u8), list_of({1}, DType::i32));
  EXPECT_TRUE(same(results[0], list_of({10, 200})));
  EXPECT_TRUE(same(results[1], list_of({-1, 200})));
  EXPECT_EQ(results[2].item(), 1);
}

DEVICE_TEST(PlanLimits, Bf16BatchNormOfAnAlmostConstantChannelStaysBounded) {
  const Model model(input(1) | linear(1, {.bias = false}) | batch_norm(),
                    {.device = device, .precision = Precision::bf16});
  model.parameter("0.weight").set(1);
  std::vector<double> rows(4096, 1000);
  rows[0] = 1004;
  const double outlier =
      Step([&](Value x) { return model(x); })(tensor_of({4096, 1}, rows)).to_vector<double>()[0];
  EXPECT_GT(outlier, 1);
  EXPECT_LE(outlier, 64);  // no standardised value among n passes the root of n
}

DEVICE_TEST(PlanLimits, ReplaysTakeNoMemory) {
  const Model model(input(1, 8, 8) | conv2d(4, 3) | batch_norm() | flatten() | linear(3), {.device = device});
  Batches batches(Dataset(random_tensor({20, 1, 8, 8}, 1), random_integers({20}, 0, 2, 2)),
                  {.batch = 6, .device = device});
  Optimizer optimizer(Adam{}, model);
  Step step([&] {
    const std::vector<Value> batch = batches.next();
    optimizer.minimize(cross_entropy(model(batch[0]), batch[1]));
  });
  step();
  device.reset_peak_memory();
  const std::size_t before = device.memory().current;
  step.repeat(100);
  device.synchronize();
  EXPECT_EQ(device.memory().peak, before);
}

TEST(PlanLimits, AFaultReachesOnlyItsOwnCaller) {
  const auto count_errors = [](int label) {
    Step step([](Value logits, Value labels) { return cross_entropy(logits, labels); });
    const Tensor logits = Tensor::full({1, 3}, 0);
    const Tensor labels = list_of({1.0 * label}, DType::i32);
    int errors = 0;
    for (int i = 0; i < 3000; ++i) errors += throws([&] { step(logits, labels); }, {"out of range"}) ? 1 : 0;
    return errors;
  };
  const std::jthread other([&] { EXPECT_EQ(count_errors(7), 3000); });
  EXPECT_EQ(count_errors(1), 0);
}

TEST(PlanLimits, MisuseIsNamed) {
  const Tensor x = Tensor::full({1, 200}, 1);
  std::optional<Step> step;
  step.emplace([&](Value y) { return (*step)(x), y; });
  EXPECT_TRUE(throws([&] { (*step)(x); }, {"itself"}));

  const Model model(input(200) | linear(2), {.device = Device::cpu()});
  model.predict(x);
  model.parameter("0.weight").buffer<float>() = Buffer<float>(Device::cpu(), 400);
  EXPECT_TRUE(throws([&] { model.predict(x); }, {"replaced", "[2, 200]"}));

  const Model pair(inputs(input(200), input(200)), [](Scope&, Value a, Value b) { return a + b; });
  EXPECT_TRUE(throws([&] { pair.predict(x, Tensor::full({3, 200}, 1)); }, {"[1, 200]", "[3, 200]"}));

  const auto twice = [](Scope& self, Value y) {
    self.state("w", Tensor::full({2}, 1));
    return y * self.parameter("w", {2}, ones());
  };
  EXPECT_TRUE(
      throws([&] { const Model confused(inputs(input(2)), twice); }, {"both a parameter and a state"}));
}

}  // namespace
}  // namespace lamina::test::limits_test
