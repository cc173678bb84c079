#include "tests/support.hpp"

namespace lamina::test::errors_test {
namespace {

/// Tracing `function` throws with all of `parts`.
testing::AssertionResult refused(const std::function<void()>& function,
                                 const std::vector<std::string>& parts) {
  return throws([&] { run_once(Device::cpu(), function); }, parts);
}

Value of(const Shape& shape, DType dtype = DType::f32) { return full(shape, 1, dtype); }

TEST(OpErrors, OperandsThatDoNotFitAreBothShown) {
  EXPECT_TRUE(refused([] { of({2, 3}) + of({4}); }, {"[2, 3]", "[4]"}));
  EXPECT_TRUE(refused([] { where(of({2}) > 0, of({3}), 0); }, {"[2]", "[3]"}));
  EXPECT_TRUE(refused([] { broadcast_to(of({2, 3}), {3}); }, {"broadcast", "[2, 3]", "[3]"}));
  EXPECT_TRUE(refused([] { matmul(of({2, 3}), of({4, 5})); }, {"matmul", "[2, 3]", "[4, 5]"}));
  EXPECT_TRUE(refused([] { matmul(of({2, 2, 3}), of({4, 3, 5})); }, {"matmul", "[2, 2, 3]", "[4, 3, 5]"}));
  EXPECT_TRUE(refused([] { linear(of({2, 3}), of({5, 4})); }, {"linear", "[2, 3]", "[5, 4]"}));
  EXPECT_TRUE(refused([] { cat({of({2, 3}), of({4, 5})}, 0); }, {"cat", "[2, 3]", "[4, 5]"}));
  EXPECT_TRUE(refused([] { reshape(of({2, 3}), {4, 2}); }, {"reshape", "[2, 3]", "[4, 2]"}));
  EXPECT_TRUE(refused([] { reshape(of({2, 3}), {4, -1}); }, {"reshape", "[2, 3]"}));
  EXPECT_TRUE(refused([] { reshape(of({2, 3}), {-1, -1}); }, {"reshape", "[2, 3]"}));
}

TEST(OpErrors, BadAxesAndRanges) {
  EXPECT_TRUE(refused([] { sum(of({2, 3}), 2); }, {"[2, 3]", "axis"}));
  EXPECT_TRUE(refused([] { softmax(of({2, 3}), -3); }, {"[2, 3]", "axis"}));
  EXPECT_TRUE(refused([] { sum(of({2, 3}), {1, -1}); }, {"[2, 3]"}));
  EXPECT_TRUE(refused([] { of({2, 0}); }, {"empty", "[2, 0]"}));
  EXPECT_TRUE(refused([] { permute(of({2, 3}), {0, 0}); }, {"permute", "[2, 3]"}));
  EXPECT_TRUE(refused([] { permute(of({2, 3}), 0); }, {"permute", "[2, 3]"}));
  EXPECT_TRUE(refused([] { slice(of({2, 3}), 1, 0, 2, 0); }, {"slice"}));
  EXPECT_TRUE(refused([] { pad(of({2, 3}), 1, -4, 0); }, {"pad"}));
  EXPECT_TRUE(refused([] { cat({}, 0); }, {"cat"}));
  EXPECT_TRUE(refused([] { arange(-1); }, {"-1"}));
  EXPECT_TRUE(refused([] { full({2, -3}, 0); }, {"[2, -3]"}));
  EXPECT_TRUE(refused([] { index_select(of({2, 3}), 0, of({2})); }, {"index", "integer", "f32"}));
  EXPECT_TRUE(
      refused([] { index_select(of({2, 3}), 0, of({1, 2}, DType::i32)); }, {"index_select", "[1, 2]"}));
}

TEST(OpErrors, WindowsThatDoNotFit) {
  const auto convolve = [](const Shape& weight, const ConvOptions& options) {
    return [=] { convolution(of({1, 4, 5, 5}), of(weight), options); };
  };
  EXPECT_TRUE(refused(convolve({2, 3, 3, 3}, {}), {"convolution", "4, 5, 5]", "[2, 3, 3, 3]"}));
  EXPECT_TRUE(refused(convolve({2, 4, 6, 6}, {}), {"convolution", "4, 5, 5]", "6, 6]"}));
  EXPECT_TRUE(refused(convolve({2, 4, 3}, {}), {"convolution", "4, 5, 5]"}));
  EXPECT_TRUE(refused(convolve({2, 4, 3, 3}, {.stride = 0}), {"convolution", "stride"}));
  EXPECT_TRUE(refused(convolve({2, 4, 3, 3}, {.padding = -1}), {"convolution", "padding"}));
  EXPECT_TRUE(refused(convolve({3, 2, 3, 3}, {.groups = 2}), {"convolution", "groups"}));
  EXPECT_TRUE(refused(convolve({2, 4, 3, 3}, {.groups = 0}), {"convolution", "0 group"}));
  EXPECT_TRUE(refused([] { max_pool(of({1, 1, 4, 4}), 2, {.padding = 2}); }, {"max_pool", "padding"}));
  EXPECT_TRUE(refused([] { max_pool(of({4, 4}), 2); }, {"max_pool", "4]"}));
  EXPECT_TRUE(refused([] { max_pool(of({1, 1, 2, 2, 2, 2}), 2); }, {"max_pool", "2, 2, 2, 2]"}));
}

TEST(OpErrors, GradientsNeedOneRealResult) {
  EXPECT_TRUE(refused([] { gradient(of({2, 3}), of({1})); }, {"gradient", "[2, 3]"}));
  EXPECT_TRUE(refused([] { gradient(of({}), arange(3)); }, {"gradient", "i32"}));
}

TEST(OpErrors, AssignmentsKeepTheShape) {
  const Variable variable(Tensor::full({2}, 0));
  EXPECT_TRUE(refused([&] { variable.assign(of({3})); }, {"[2]", "[3]"}));
  EXPECT_TRUE(throws([&] { variable.set(Tensor::full({3}, 0)); }, {"[2]", "[3]"}));
}

TEST(OpErrors, ValuesLiveOnlyInTheirStep) {
  Value escaped;
  EXPECT_TRUE(refused([&] { exp(escaped); }, {"Value"}));
  run_once(Device::cpu(), [&] { escaped = of({2}); });
  EXPECT_TRUE(throws([&] { exp(escaped); }, {"Value", "Step"}));
  EXPECT_TRUE(refused([&] { exp(escaped); }, {"Value"}));
  EXPECT_TRUE(throws([] { of({2}); }, {"Step"}));
}

DEVICE_TEST(Categorical, RefusesARowWithoutProbabilities) {
  const Random random(1);
  Step draw([&](Value logits) { return random.categorical(logits); }, {.device = device});
  const double never = -HUGE_VAL;
  for (const Tensor& logits : {list_of({0, NAN, 0}), list_of({never, never, never}), list_of({0, -never, 0})})
    EXPECT_TRUE(throws([&] { draw(logits).item(); }, {"categorical", "changed nothing"}));
  EXPECT_EQ(draw(list_of({never, never, -5})).item(), 2);
}

DEVICE_TEST(AnIndexOutOfRange, NamesItsLayer) {
  const Model model(input<int>(2) | named("words", embedding(5, 3)), {.device = device});
  EXPECT_TRUE(throws([&] { model.predict(tensor_of({1, 2}, {1, 5}, DType::i32)).to_vector<float>(); },
                     {"words", "5 is out of range"}));
}

}  // namespace
}  // namespace lamina::test::errors_test
