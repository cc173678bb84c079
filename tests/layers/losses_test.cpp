// Each case is declared once, and held against finite differences and against PyTorch. Its twin in
// tests/fixtures/generate_training.py has the same name.

#include <cmath>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tests/fixtures/fixture.hpp"

namespace lamina::test::losses_test {
namespace {

/// Runs a loss in every reduction, with the gradient of a mixture of them.
void add_case(const std::string& name, const std::function<Loss(Reduction)>& loss_with) {
  const auto mixture = [=](Value x, Value target) {
    return loss_with(Reduction::mean)(x, target) + loss_with(Reduction::sum)(x, target) +
           sum(square(loss_with(Reduction::none)(x, target)));
  };
  add_device_test("LossMatchesPyTorch", name, [=](Device device) {
    const Fixture fixture("losses", name);
    const auto everything = [&](Value x, Value target) {
      std::vector<Value> values{gradient(mixture(x, target), x)};
      for (const Reduction kind : {Reduction::mean, Reduction::sum, Reduction::none, Reduction::batch_mean})
        values.push_back(loss_with(kind)(x, target));
      return values;
    };
    const double per_sample = fixture["sum"].item() / static_cast<double>(fixture["input"].shape()[0]);
    for (const auto& [dtype, precision] :
         {std::pair(DType::f64, Precision::f64), {DType::f32, Precision::f32}}) {
      const Results results = run_once(device, everything, fixture["input"].to(dtype), fixture["target"]);
      std::size_t index = 0;
      for (const char* key : {"gradient", "mean", "sum", "none"}) {
        EXPECT_EQ(results[index].dtype(), dtype) << key;
        EXPECT_TRUE(near(results[index++], fixture[key], tolerance_of(precision)))
            << key << ", " << to_string(dtype);
      }
      EXPECT_TRUE(near(results[index], tensor_of({}, {per_sample}), tolerance_of(precision)));
    }
  });
  add_device_test("LossGradients", name, [=](Device device) {
    const Fixture fixture("losses", name);
    const Variable target(fixture["target"]);
    const GradientReport report =
        check_gradients([&](Value x) { return mixture(x, target); }, {fixture["input"]}, {.device = device});
    EXPECT_TRUE(report);
  });
}

template <class Options>
void add(const std::string& name, Loss (*make)(const Options&),
         const std::type_identity_t<Options>& options = {}) {
  add_case(name, [=](Reduction reduction) {
    Options chosen = options;
    chosen.reduction = reduction;
    return make(chosen);
  });
}

bool add_cases() {
  const std::vector<double> weight{0.5, 2, 1.25};
  add("labels", cross_entropy);
  add("weighted", cross_entropy, {.weight = weight});
  add("ignored", cross_entropy, {.ignore_index = -100});
  add("pixels", cross_entropy, {.label_smoothing = 0.2, .weight = weight, .ignore_index = 255});
  add("tokens", cross_entropy, {.label_smoothing = 0.2, .axis = -1, .ignore_index = 0});
  add("probabilities", cross_entropy);
  add("soft_pixels", cross_entropy, {.label_smoothing = 0.2, .weight = weight});
  add("soft_tokens", cross_entropy, {.axis = -1, .weight = weight});
  add("binary_logits", binary_cross_entropy_with_logits);
  add("pos_weight", binary_cross_entropy_with_logits, {.pos_weight = weight});
  add("one_pos_weight", binary_cross_entropy_with_logits, {.pos_weight = {3}});
  add("binary", binary_cross_entropy);
  add("mse", mse);
  add("l1", l1_loss);
  add("huber", huber);
  add("huber_delta", huber, {.delta = 1.75});
  add("kl_div", kl_div);
  add("kl_div_logs", kl_div, {.log_target = true});
  return true;
}

const bool cases_added = add_cases();

/// The loss, its derivative and its second derivative, for a loss of each element alone.
Results with_slopes(Device device, const Loss& loss, const Tensor& x, const Tensor& target) {
  const auto all = [&](Value output, Value wanted) {
    const Value losses = loss(output, wanted);
    const Value slope = gradient(sum(losses), output);
    return std::tuple(losses, slope, gradient(sum(slope), output));
  };
  return run_once(device, all, x, target);
}

DEVICE_TEST(Losses, BinaryCrossEntropyOfExtremeLogits) {
  const Results results =
      with_slopes(device, binary_cross_entropy_with_logits({.reduction = Reduction::none}),
                  list_of({20, 20, -1000, HUGE_VAL, 0}, DType::f32), list_of({1, 0, 1, 1, 1}, DType::u8));
  const std::vector<float> losses = results[0].to_vector<float>();
  const std::vector<double> expected{std::exp(-20), 20, 1000, 0, std::log(2)};
  for (std::size_t i = 0; i < losses.size(); ++i) EXPECT_FLOAT_EQ(losses[i], expected[i]);
  EXPECT_TRUE(near(results[1], list_of({0, 1, -1, 0, -0.5}), tolerance_of(Precision::f32)));
  EXPECT_TRUE(near(results[2], list_of({0, 0, 0, 0, 0.25}), tolerance_of(Precision::f32)));
}

DEVICE_TEST(Losses, BinaryCrossEntropyOfAProbability) {
  const Results results = with_slopes(device, binary_cross_entropy(), list_of({0.8}), list_of({0}));
  EXPECT_TRUE(near(results[0], tensor_of({}, {std::log(5)})));
  EXPECT_TRUE(near(results[1], list_of({5})));
  EXPECT_TRUE(near(results[2], list_of({25})));
}

DEVICE_TEST(Losses, BinaryCrossEntropyOfCertainty) {
  const Results results = with_slopes(device, binary_cross_entropy({.reduction = Reduction::none}),
                                      list_of({0, 0, 1, 1, 1.5}), list_of({0, 1, 0, 1, 1}));
  EXPECT_TRUE(same(results[0], list_of({0, 100, 100, 0, NAN})));
  EXPECT_TRUE(near(results[1].rows(0, 4), list_of({0, -1e12, 1e12, 0})));
}

DEVICE_TEST(Losses, BinaryCrossEntropyNestsInBothArguments) {
  const auto slopes = [](Value p, Value target) {
    return gradients(binary_cross_entropy(p, target), {p, target});
  };
  EXPECT_TRUE(check_gradients(slopes, {list_of({0.2, 0.7}), list_of({0.4, 1})}, {.device = device}));
}

DEVICE_TEST(Losses, HuberHasItsSlopeAtAnyDistance) {
  const auto slope = [](Value x) { return gradient(huber(x, full({3}, 0), {2, Reduction::sum}), x); };
  EXPECT_TRUE(same(run_once(device, slope, list_of({HUGE_VAL, -3e38, 1}, DType::f32)), list_of({2, -2, 1})));
}

DEVICE_TEST(Losses, AnImpossibleClassWithoutAShareAddsNothing) {
  const Tensor logs = tensor_of({1, 3}, {std::log(0.5), -HUGE_VAL, std::log(0.5)});
  const Tensor shares = tensor_of({1, 3}, {1, 0, 0});
  const Results soft = with_slopes(device, cross_entropy(), logs, shares);
  EXPECT_DOUBLE_EQ(soft[0].item(), std::log(2));
  EXPECT_TRUE(near(soft[1], tensor_of({1, 3}, {-0.5, 0, 0.5})));
  const Results divergence = with_slopes(device, kl_div({.reduction = Reduction::sum}), logs, shares);
  EXPECT_DOUBLE_EQ(divergence[0].item(), std::log(2));
  EXPECT_TRUE(near(divergence[1], tensor_of({1, 3}, {-1, 0, 0})));
}

DEVICE_TEST(Losses, TheMeanOfNothingIsZero) {
  for (const Loss& loss : {cross_entropy({.ignore_index = 1}), cross_entropy({.weight = {1, 0}})}) {
    const Results results = with_slopes(device, loss, random_tensor({2, 2}, 1), list_of({1, 1}, DType::u8));
    EXPECT_EQ(results[0].item(), 0);
    EXPECT_TRUE(same(results[1], Tensor::full({2, 2}, 0)));
  }
}

DEVICE_TEST(Losses, OnlyTheIgnoredLabelMayBeOutOfRange) {
  const auto loss = [&] {
    run_once(device, cross_entropy({.ignore_index = -100}), random_tensor({2, 3}, 1),
             list_of({-100, 7}, DType::i32))
        .item();
  };
  EXPECT_TRUE(throws(loss, {"label", "7", "out of range"}));
}

TEST(Losses, OneHotProbabilitiesEqualLabels) {
  for (int seed = 0; seed < 8; ++seed) {
    const int classes = 2 + seed % 4;
    const int axis = seed % 2;
    std::vector<double> weight = random_integers({classes}, 0, 3, seed).to_vector<double>();
    const Loss loss = cross_entropy({0.1 * seed, axis, std::move(weight), std::nullopt, Reduction::none});
    const auto both = [&](Value logits, Value labels) {
      const Value shares = cast(reshape(labels, {3, 5, 1}) == arange(classes), DType::f64);
      logits = transpose(logits, axis + 1, 2);
      return std::pair(loss(logits, labels), loss(logits, transpose(shares, axis + 1, 2)));
    };
    const Results results = run_once(Device::cpu(), both, random_tensor({3, 5, classes}, seed),
                                     random_integers({3, 5}, 0, classes - 1, seed));
    EXPECT_TRUE(near(results[0], results[1])) << "seed " << seed;
  }
}

TEST(Losses, RefuseWhatDoesNotFit) {
  const auto apply = [](const Loss& loss, const Shape& target, DType dtype = DType::f32) {
    return [=] { run_once(Device::cpu(), loss, Tensor::full({4, 3}, 0), Tensor::full(target, 0, dtype)); };
  };
  for (const Loss& loss : {cross_entropy(), binary_cross_entropy(), binary_cross_entropy_with_logits(),
                           l1_loss(), huber(), kl_div()}) {
    EXPECT_TRUE(throws(apply(loss, {4, 1}), {"[4, 3]", "[4, 1]"}));
  }
  EXPECT_TRUE(throws(apply(cross_entropy(), {4, 3}, DType::i32), {"real probabilities", "i32"}));
  EXPECT_TRUE(throws(apply(cross_entropy({.ignore_index = 0}), {4, 3}), {"ignore_index", "labels"}));
  EXPECT_TRUE(throws(apply(cross_entropy({.weight = {1, 2}}), {4, 3}), {"3 classes", "2 weights"}));
  EXPECT_TRUE(throws(apply(cross_entropy({.weight = {1, 2, HUGE_VAL}}), {4, 3}), {"weight", "inf"}));
  EXPECT_TRUE(
      throws(apply(binary_cross_entropy_with_logits({.pos_weight = {1, 2}}), {4, 3}), {"pos_weight"}));
  EXPECT_TRUE(throws(apply(huber({.delta = 0}), {4, 3}), {"huber", "delta"}));
}

}  // namespace
}  // namespace lamina::test::losses_test
