#include <cmath>
#include <type_traits>

#include "tests/support.hpp"

namespace lamina::test::misfit_test {
namespace {

template <class Layers>
testing::AssertionResult refused(const Network<Layers>& network, const std::vector<std::string>& parts) {
  return throws([&] { const Model model(network, {.device = Device::cpu()}); }, parts);
}

TEST(Misfit, NamesTheLayerAndBothShapes) {
  EXPECT_TRUE(refused(input(1, 4, 4) | relu() | named("eye", conv2d(2, 5)),
                      {"eye", "conv2d", "[1, 4, 4]", "[5, 5]"}));
  EXPECT_TRUE(
      refused(input(1, 4, 4) | repeat(3, max_pool2d(2)), {"0.2", "max_pool2d", "[1, 1, 1]", "[2, 2]"}));
  EXPECT_TRUE(refused(input(4) | named("block", residual(linear(5))), {"block", "residual", "[5]", "[4]"}));
  EXPECT_TRUE(refused(input(4) | residual(relu() | conv2d(1, 3)), {"0.body.1", "conv2d", "[4]", "[3, 3]"}));
  EXPECT_TRUE(refused(input(1, 4, 4) | concat(relu(), conv2d(2, 3)), {"concat", "[1, 4, 4]", "[2, 2, 2]"}));
  EXPECT_TRUE(refused(input(3, 4, 4) | conv2d(4, 1, {.groups = 2}), {"groups", "[3, 4, 4]", "[4, 4, 4]"}));
  EXPECT_TRUE(refused(input(4) | global_avg_pool(), {"global_avg_pool", "[4]"}));
}

TEST(Misfit, WindowsAndShapes) {
  EXPECT_TRUE(refused(input(1, 4, 4) | conv1d(2, 3), {"conv1d", "[1, 4, 4]", "[3]"}));
  EXPECT_TRUE(refused(input(1, 4, 4, 4) | conv3d(2, {3, 3}), {"conv3d", "number of axes"}));
  EXPECT_TRUE(refused(input(1, 4) | conv1d(2, 3, {.stride = 2, .padding = "same"}), {"same", "stride"}));
  EXPECT_TRUE(throws([] { conv1d(2, 3, {.padding = "full"}); }, {"padding", "same"}));
  EXPECT_TRUE(refused(input(1, 4) | conv_transpose1d(2, 3, {.output_padding = 1}), {"output padding"}));
  EXPECT_TRUE(refused(input(1, 2) | conv_transpose1d(2, 3, {.padding = 2}), {"no output", "[1, 2]"}));
  EXPECT_TRUE(refused(input(1, 2) | avg_pool1d(3), {"avg_pool1d", "[1, 2]", "[3]"}));
  EXPECT_TRUE(refused(input(1, 4) | adaptive_max_pool({2, 2}), {"adaptive_max_pool", "[1, 4]"}));
  for (const double factor : {0.0, -1.0, 0.2, 1e300, std::nan("")})
    EXPECT_TRUE(refused(input(1, 4) | upsample(factor), {"upsample", "positive"})) << factor;
  EXPECT_TRUE(refused(input(1, 4) | upsample(2, {.align_corners = true}), {"align_corners"}));
  static_assert(!std::is_convertible_v<double, PerAxis>, "a stride of 1.5 would become 1");
  EXPECT_TRUE(refused(input(1, 4) | pad({4, 0}, {.mode = PadMode::reflect}), {"pad", "[1, 4]", "[4, 0]"}));
  EXPECT_TRUE(refused(input(1, 4) | pad({1}), {"pad", "pairs"}));
  EXPECT_TRUE(refused(input(1, 4) | pad({-2, -2}), {"pad", "nothing"}));
  EXPECT_TRUE(refused(input(6) | reshape({4, -1}), {"reshape", "[6]", "[4, -1]"}));
  EXPECT_TRUE(refused(input(6) | reshape({-1, -1}), {"reshape", "[-1, -1]"}));
  EXPECT_TRUE(refused(input(2, 3) | permute({0, -2}), {"permute", "[2, 3]", "[0, -2]"}));
  EXPECT_TRUE(refused(input(6) | group_norm(4), {"group_norm", "[6]", "[4]"}));
  EXPECT_TRUE(refused(input(6) | layer_norm({.axes = 2}), {"layer_norm", "[6]", "[2]"}));
  EXPECT_TRUE(refused(input(6) | softmax(1), {"[6]", "axis 1"}));
  EXPECT_TRUE(refused(input(4) | product_of(linear(1), relu()), {"product_of", "[1]", "[4]"}));
}

TEST(Misfit, Sequences) {
  EXPECT_TRUE(refused(input(3) | embedding(5, 2), {"layer 0", "integer"}));
  EXPECT_TRUE(refused(input<int>(3) | embedding(5, 2, {.padding_index = 5}), {"padding index", "[5, 2]"}));
  EXPECT_TRUE(refused(input(6, 2) | positional_embedding(5), {"positional_embedding", "[6, 2]", "[5]"}));
  EXPECT_TRUE(refused(input(3, 4) | transformer_block(3), {"transformer_block", "heads", "[3, 4]"}));
  EXPECT_TRUE(refused(input(3, 4) | multi_head_attention(2, {.dropout = 2}), {"dropout"}));
  EXPECT_TRUE(refused(input(4) | lstm(2), {"lstm", "[4]"}));
  const auto table = input<int>(3) | embedding(5, 2);
  EXPECT_TRUE(refused(table | tied("0.weight", linear(4)), {"layer 1", "[4, 2]", "[5, 2]"}));
  EXPECT_TRUE(refused(table | tied("table", linear(5)), {"layer 1", "table"}));
  const ModelOptions cpu{.device = Device::cpu()};
  EXPECT_TRUE(
      throws([&] { Model(table, cpu).predict(tensor_of({1, 3}, {0, 5, 1}, DType::i32)); }, {"index", "5"}));
  EXPECT_TRUE(
      throws([&] { const Model model(inputs(input(3, 4), input<int>(5)), multi_head_attention(2), cpu); },
             {"padding mask", "[2, 3]", "[2, 5]"}));
  EXPECT_TRUE(
      throws([&] { const Model model(inputs(input(3, 4), input<int>(3, 3)), multi_head_attention(2), cpu); },
             {"padding mask", "i32", "[2, 3, 3]"}));
  for (const Shape& mask : {Shape{2, 2}, Shape{5, 1, 3, 3}}) {
    const auto attend = [&] {
      const Value x = full({1, 3, 1, 4}, 0);
      attention(x, x, x, {.mask = full(mask, 0)});
    };
    EXPECT_TRUE(throws([&] { run_once(Device::cpu(), attend); }, {"attention", "mask", to_string(mask)}));
  }
  EXPECT_TRUE(throws([&] { const Model model(inputs(input(3, 4), input(5)), gru(5), cpu); },
                     {"gru", "state", "[2, 1, 5]", "[2, 5]"}));
}

TEST(Misfit, AResidualNeverBroadcasts) {
  EXPECT_TRUE(refused(input(4) | residual(linear(1)), {"residual", "[1]", "[4]"}));
}

TEST(Misfit, BadSettingsAreNamed) {
  EXPECT_TRUE(refused(input(4) | linear(0), {"linear", "positive"}));
  EXPECT_TRUE(refused(input(-4) | relu(), {"-4"}));
  EXPECT_TRUE(refused(input(4) | batch_norm({.epsilon = -1}), {"batch_norm", "epsilon"}));
  EXPECT_TRUE(refused(input(4) | named("twin", linear(4)) | named("twin", linear(4)), {"twin"}));
  EXPECT_TRUE(refused(input(4) | named("", linear(4)), {"name"}));
  EXPECT_TRUE(throws([] { dropout(1.5); }, {"dropout", "rate"}));
  EXPECT_TRUE(throws([] { uniform(1, 0); }, {"uniform", "order"}));
  EXPECT_TRUE(throws([] { uniform(0, HUGE_VAL); }, {"uniform", "finite"}));
  EXPECT_TRUE(throws([] { normal(0, -1); }, {"normal", "deviation"}));
  EXPECT_TRUE(throws([] { repeat(-1, relu()); }, {"repeat", "negative"}));
}

TEST(Misfit, CrossEntropyChecksItsLabelsAndOptions) {
  const auto loss = [](DType labels, const CrossEntropyOptions& options) {
    return [=] {
      run_once(Device::cpu(), [&] { cross_entropy(full({2, 3}, 0), full({2}, 0, labels), options); });
    };
  };
  EXPECT_TRUE(throws(loss(DType::f32, {}), {"label", "integer", "f32"}));
  EXPECT_TRUE(throws(loss(DType::i32, {.label_smoothing = 1.5}), {"cross_entropy", "smoothing"}));
  EXPECT_TRUE(throws(loss(DType::i32, {.axis = 1}), {"axis"}));
}

DEVICE_TEST(Misfit, APaddingMaskThatARealInputConverted) {
  const auto forward = [](Scope& self, Value x, Value padding) {
    return self.apply("block", transformer_block(2, {.hidden = 4}), x, padding);
  };
  const Model real(inputs(input(3, 4), input(3)), forward, {.device = device, .seed = 1});
  const Model boolean(inputs(input(3, 4), input<bool>(3)), forward, {.device = device, .seed = 1});
  const Tensor x = random_tensor({1, 3, 4}, 1), hidden = tensor_of({1, 3}, {0, 0, 1}, DType::boolean);
  for (const DType dtype : {DType::boolean, DType::i64})
    EXPECT_TRUE(throws([&] { real.predict(x, hidden.to(dtype)).to_vector<float>(); }, {"input<bool>"}));
  EXPECT_TRUE(near(boolean.predict(x, hidden), real.predict(x, tensor_of({1, 3}, {0, 0, -HUGE_VAL})), 1e-5));
}

TEST(Misfit, AWindowsSizesComeFromAShapeUnlessTheyAreTooLarge) {
  const auto there_and_back = [](Scope& self, Value x) {
    return self.apply("up", upsample_to({x.shape()[2], x.shape()[3]}), self.apply("down", max_pool2d(2), x));
  };
  const Model model(inputs(input(1, 5, 7)), there_and_back, {.device = Device::cpu()});
  EXPECT_EQ(model.predict(Tensor::full({2, 1, 5, 7}, 1)).shape(), (Shape{2, 1, 5, 7}));
  EXPECT_TRUE(throws([] { upsample_to({(std::int64_t{1} << 32) + 3, 3}); }, {"4294967299", "too large"}));
}

}  // namespace
}  // namespace lamina::test::misfit_test
