#include "tests/support.hpp"

namespace lamina::test {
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

}  // namespace
}  // namespace lamina::test
