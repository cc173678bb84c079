// The rules that can't change.

#include <algorithm>
#include <cmath>
#include <tuple>
#include <typeinfo>

#include "tests/support.hpp"

namespace lamina::test::rules_test {
namespace {

using Paths = std::vector<std::string>;

Paths paths_of(const std::vector<NamedVariable>& variables) {
  Paths paths;
  paths.reserve(variables.size());
  for (const NamedVariable& each : variables) paths.push_back(each.path);
  return paths;
}

template <class Layers>
Paths paths_of(const Network<Layers>& network) {
  return paths_of(Model(network, {.device = Device::cpu()}).parameters());
}

// Numerics and the optimizers' defaults are held against PyTorch itself in layers/ and training/.
DEVICE_TEST(Rules, PyTorchDecidesLayoutAndInitialisation) {
  const Model model(
      input(8, 5, 4) | conv2d(400, {3, 2}, {.groups = 2}) | batch_norm() | global_avg_pool() | linear(300),
      {.device = device, .seed = 1});
  const auto expect_uniform = [&](const char* path, const Shape& shape, int fan_in) {
    SCOPED_TRACE(path);
    EXPECT_EQ(model.parameter(path).shape(), shape);
    const std::vector<double> values = model.parameter(path).to_vector<double>();
    const double bound = 1 / std::sqrt(fan_in);
    const auto [low, high] = std::ranges::minmax(values);
    EXPECT_NEAR(low, -0.975 * bound, 0.02501 * bound);
    EXPECT_NEAR(high, 0.975 * bound, 0.02501 * bound);
    const double inner = std::ranges::count_if(values, [&](double v) { return std::abs(v) < bound / 2; });
    EXPECT_NEAR(inner, values.size() / 2.0, 2.5 * std::sqrt(values.size()));  // five standard deviations
  };
  expect_uniform("0.weight", {400, 4, 3, 2}, 24);
  expect_uniform("0.bias", {400}, 24);
  expect_uniform("3.weight", {300, 400}, 400);
  expect_uniform("3.bias", {300}, 400);
  for (const auto& [path, value] :
       {std::pair("1.weight", 1), {"1.bias", 0}, {"1.running_mean", 0}, {"1.running_var", 1}}) {
    EXPECT_TRUE(same(model.parameter(path).tensor(), Tensor::full({400}, value))) << path;
  }
}

TEST(Rules, LossesNeverBroadcast) {
  const auto apply = [](const Loss& loss, const Shape& output, const Shape& target, DType dtype) {
    return [=] { run_once(Device::cpu(), loss, Tensor::full(output, 0), Tensor::full(target, 0, dtype)); };
  };
  EXPECT_TRUE(throws(apply(mse(), {4, 1}, {4}, DType::f32), {"mse", "[4, 1]", "[4]"}));
  EXPECT_TRUE(throws(apply(cross_entropy(), {4, 3}, {1}, DType::i32), {"cross_entropy", "[4, 3]", "[1]"}));
  EXPECT_TRUE(throws(apply(cross_entropy(), {4, 3}, {4, 1}, DType::i32), {"cross_entropy", "[4, 1]"}));
}

DEVICE_TEST(Rules, AModelAcceptsAnyShapeThatKeepsItsParameters) {
  constexpr auto network = input(2, 8, 8) | conv2d(3, 3) | global_avg_pool();
  static_assert(network.output() == Shape{3});
  const Model model(network, {.device = device});
  EXPECT_EQ(model.predict(random_tensor({5, 2, 4, 11}, 1)).shape(), (Shape{5, 3}));
  EXPECT_TRUE(
      throws([&] { model.predict(random_tensor({5, 4, 8, 8}, 1)); }, {"[3, 2, 3, 3]", "[3, 4, 3, 3]"}));
}

DEVICE_TEST(Rules, IndicesAreExactAndRangeChecked) {
  const auto lookup = [](Scope& self, Value x) {
    const Value table = self.parameter("table", {1000}, ones()) * arange(1000);
    return std::pair(x, index_select(table, 0, reshape(x, {-1})));
  };
  const Model model(inputs(input<int>(1)), lookup, {.device = device, .precision = Precision::bf16});
  const std::vector<Tensor> outputs = model.predict_outputs({tensor_of({2, 1}, {999, 3}, DType::i32)});
  EXPECT_TRUE(same(outputs[0], tensor_of({2, 1}, {999, 3})));  // 999 has no bf16
  EXPECT_EQ(outputs[1].to_vector<float>()[1], 3);
  EXPECT_TRUE(
      throws([&] { model.predict_outputs({tensor_of({2, 1}, {1000, 3}, DType::i32)})[1].to_vector<float>(); },
             {"1000", "out of range"}));
  EXPECT_TRUE(throws([&] { model.predict_outputs({tensor_of({2, 1}, {0.5, 3}, DType::f32)}); }, {"f32"}));
}

TEST(Rules, ParameterPaths) {
  constexpr auto dense = linear(4, {.bias = false});
  const Paths flat{"0.weight", "2.weight", "3.weight"};
  EXPECT_EQ(paths_of(input(4) | dense | relu() | dense | dense), flat);
  EXPECT_EQ(paths_of(input(4) | (dense | (relu() | dense)) | dense), flat);
  EXPECT_EQ(paths_of(input(4) | named("a", dense) | named("b", relu() | dense) | dense),
            (Paths{"a.weight", "b.1.weight", "2.weight"}));
  EXPECT_EQ(paths_of(input(4) | repeat(2, dense | relu()) | concat(dense, relu(), named("c", dense))),
            (Paths{"0.0.0.weight", "0.1.0.weight", "1.0.weight", "1.c.weight"}));
  EXPECT_EQ(paths_of(input(4) | residual(relu() | dense, dense)),
            (Paths{"0.body.1.weight", "0.shortcut.weight"}));
}

DEVICE_TEST(Rules, SeveralPathsMayNameOneParameter) {
  const auto tied = [](Scope& self, Value x) { return linear(x, self.tie("weight", "0.weight")); };
  const Model model(input(1) | linear(1, {.bias = false}) | tied, {.device = device});
  EXPECT_EQ(paths_of(model.parameters()), Paths{"0.weight"});
  EXPECT_EQ(paths_of(model.state()), (Paths{"0.weight", "1.weight"}));
  model.parameter("1.weight").set(3);
  const auto slope = [&](Value x) { return gradient(sum(model(x)), model.parameter("0.weight")); };
  EXPECT_EQ(run_once(device, slope, Tensor::full({1, 1}, 2)).item(), 12);
}

DEVICE_TEST(Rules, OnlyAPlainCallTrains) {
  const auto mode = [](Scope& self, Value x) { return x + (self.training() ? 1 : 0); };
  const Model model(input(1) | mode, {.device = device});
  const Tensor zero = Tensor::full({1, 1}, 0);
  const Results results =
      run_once(device, [&](Value x) { return std::pair(model(x), model(x, Mode::eval)); }, zero);
  EXPECT_EQ(results[0].item(), 1);
  EXPECT_EQ(results[1].item(), 0);
  EXPECT_EQ(model.predict(zero).item(), 0);
  EXPECT_EQ(evaluate(model, Dataset(zero, zero), mse()).loss, 0);
}

DEVICE_TEST(Rules, EffectsFollowProgramOrder) {
  const Model mine(input(1) | linear(1, {.bias = false}), {.device = device});
  const Model other(input(1) | linear(1, {.bias = false}), {.device = device});
  mine.parameter("0.weight").set(3);
  other.parameter("0.weight").set(2);
  Optimizer sgd(Sgd{.rate = 0.25}, mine);
  Step step([&](Value x) {
    const Value before = other(mine(x));
    sgd.minimize(sum(before));
    return std::pair(before, other(mine(x)));
  });
  const Results results = step(Tensor::full({1, 1}, 1));
  EXPECT_EQ(results[0].item(), 6);
  EXPECT_EQ(results[1].item(), 5);
  EXPECT_EQ(other.parameter("0.weight").item(), 2);
}

DEVICE_TEST(Rules, ResultsAreOwned) {
  const Variable count(list_of({0}));
  const auto advance = [&](Value x) {
    count.assign(count + 1);
    return std::tuple<Value, Value, Value>(count, count * 10, x);
  };
  Step step(advance, {.device = device});
  const Tensor argument = list_of({0});
  std::vector<Results> kept;
  for (int i = 1; i <= 3; ++i) {
    argument.copy_from(list_of({-1.0 * i}));
    kept.push_back(step(argument));
  }
  for (int i = 1; i <= 3; ++i) {
    EXPECT_EQ(kept[i - 1][0].item(), i);
    EXPECT_EQ(kept[i - 1][1].item(), 10 * i);
    EXPECT_EQ(kept[i - 1][2].item(), -i);
  }
  EXPECT_EQ(run_once(device, [&] { count.assign(count); }).size(), 0);
}

DEVICE_TEST(Rules, RealArgumentsTakeTheModelsPrecision) {
  for (const auto& [precision, given, used] :
       {std::tuple(Precision::f32, DType::f64, DType::f32), {Precision::f64, DType::f32, DType::f64}}) {
    const Model model(input(1) | linear(1), {.device = device, .precision = precision});
    const Tensor x = Tensor::full({1, 1}, 1, given);
    EXPECT_EQ(model.predict(x).dtype(), used);
    EXPECT_EQ(run_once(device, [&](Value v) { return mse(model(v), v); }, x)[0].dtype(), used);
  }
  for (const Precision precision : {Precision::tf32, Precision::bf16}) {
    const Model model(input(1) | linear(1), {.device = device, .precision = precision});
    EXPECT_EQ(model.parameter("0.weight").dtype(), DType::f32);
  }
}

// That unseeded runs repeat takes two processes: see design.cmake.
DEVICE_TEST(Rules, TwinsDifferUnlessSeededAlike) {
  constexpr auto network = input(4) | linear(4) | linear(4);
  EXPECT_FALSE(
      same(snapshot(Model(network, {.device = device})), snapshot(Model(network, {.device = device}))));
  const Snapshot seeded = snapshot(Model(network, {.device = device, .seed = 5}));
  EXPECT_TRUE(same(seeded, snapshot(Model(network, {.device = Device::cpu(), .seed = 5}))));
  EXPECT_FALSE(same(seeded.at("0.weight"), seeded.at("1.weight")));
}

template <class... Options>
constexpr bool are_options =
    ((std::is_aggregate_v<Options> && std::is_default_constructible_v<Options>) && ...);

/// `fields` ties the first fields of `Options`, in order. Initialising by position proves their types, and
/// their addresses which is which.
template <class Options, class Fields>
void expect_fields(Fields fields) {
  static_assert(are_options<Options>);
  const Options defaults;
  const auto check = [](const auto&... field) {
    [[maybe_unused]] const Options by_position{field...};
    const std::vector<const void*> addresses{&field...};
    EXPECT_TRUE(std::ranges::is_sorted(addresses)) << typeid(Options).name();
  };
  std::apply(check, fields(defaults));
}

TEST(Rules, OptionsOfLayersLossesAndOptimizersKeepTheirOrder) {
  expect_fields<ConvTransposeOptions>(
      [](auto& o) { return std::tie(o.stride, o.padding, o.output_padding, o.dilation, o.groups, o.bias); });
  expect_fields<PoolOptions>(
      [](auto& o) { return std::tie(o.stride, o.padding, o.dilation, o.ceil_mode, o.count_include_pad); });
  expect_fields<PadOptions>([](auto& o) { return std::tie(o.mode, o.value); });
  expect_fields<UpsampleOptions>([](auto& o) { return std::tie(o.mode, o.align_corners); });
  expect_fields<GeluOptions>([](auto& o) { return std::tie(o.approximate); });
  expect_fields<LayerNormOptions>([](auto& o) { return std::tie(o.axes, o.epsilon, o.affine, o.bias); });
  expect_fields<RmsNormOptions>([](auto& o) { return std::tie(o.axes, o.epsilon, o.affine); });
  expect_fields<GroupNormOptions>([](auto& o) { return std::tie(o.epsilon, o.affine); });
  expect_fields<EmbeddingOptions>([](auto& o) { return std::tie(o.padding_index); });
  expect_fields<AttentionOptions>([](auto& o) { return std::tie(o.causal, o.mask, o.dropout, o.random); });
  expect_fields<MultiHeadAttentionOptions>([](auto& o) { return std::tie(o.dropout, o.causal, o.bias); });
  expect_fields<TransformerOptions>([](auto& o) {
    return std::tie(o.hidden, o.dropout, o.activation, o.norm_first, o.causal, o.epsilon, o.bias);
  });
  expect_fields<RecurrentOptions>(
      [](auto& o) { return std::tie(o.layers, o.bias, o.dropout, o.bidirectional, o.last_only); });
  expect_fields<LossOptions>([](auto& o) { return std::tie(o.reduction); });
  expect_fields<CrossEntropyOptions>(
      [](auto& o) { return std::tie(o.label_smoothing, o.axis, o.weight, o.ignore_index, o.reduction); });
  expect_fields<BinaryLogitsOptions>([](auto& o) { return std::tie(o.pos_weight, o.reduction); });
  expect_fields<HuberOptions>([](auto& o) { return std::tie(o.delta, o.reduction); });
  expect_fields<KlDivOptions>([](auto& o) { return std::tie(o.log_target, o.reduction); });
  expect_fields<HeOptions>([](auto& o) { return std::tie(o.slope, o.fan_out); });
  expect_fields<OneCycleOptions>(
      [](auto& o) { return std::tie(o.warmup, o.div_factor, o.final_div_factor, o.linear); });
  expect_fields<OptimizerOptions>(
      [](auto& o) { return std::tie(o.groups, o.clip_norm, o.accumulate, o.average_decay); });
  expect_fields<ParameterGroup>(
      [](auto& o) { return std::tie(o.prefix, o.where, o.rate, o.weight_decay, o.rule); });
  expect_fields<Sgd>([](auto& o) {
    return std::tie(o.rate, o.momentum, o.weight_decay, o.nesterov, o.schedule, o.dampening);
  });
  expect_fields<Adam>([](auto& o) {
    return std::tie(o.rate, o.beta1, o.beta2, o.epsilon, o.weight_decay, o.schedule, o.amsgrad);
  });
  expect_fields<AdamW>([](auto& o) {
    return std::tie(o.rate, o.beta1, o.beta2, o.epsilon, o.weight_decay, o.schedule, o.amsgrad);
  });
  expect_fields<RmsProp>([](auto& o) {
    return std::tie(o.rate, o.alpha, o.epsilon, o.weight_decay, o.momentum, o.centered, o.schedule);
  });
  expect_fields<Adagrad>([](auto& o) {
    return std::tie(o.rate, o.rate_decay, o.weight_decay, o.initial_accumulator, o.epsilon, o.schedule);
  });
}

// Each position keeps its meaning.
TEST(Rules, OptionsOnlyGainFieldsAtTheEnd) {
  static_assert(are_options<ConvOptions, PoolOptions, LinearOptions, BatchNormOptions, CrossEntropyOptions,
                            ModelOptions, StepOptions, BatchOptions, FitOptions, EvaluateOptions,
                            GradientOptions, Sgd, Adam>);
  const ConvOptions conv{2, 3, 4, 5, false};
  EXPECT_EQ(std::tuple(conv.stride[0], conv.padding[0], conv.dilation[0], conv.groups, conv.bias),
            std::tuple(2, 3, 4, 5, false));
  const PoolOptions pool{2, 3};
  EXPECT_EQ(std::tuple(pool.stride[0], pool.padding[0]), std::tuple(2, 3));
  const BatchNormOptions norm{2, 3, false};
  EXPECT_EQ(std::tuple(norm.epsilon, norm.momentum, norm.affine), std::tuple(2, 3, false));
  const CrossEntropyOptions loss{0.5, 3};
  EXPECT_EQ(std::tuple(loss.label_smoothing, loss.axis), std::tuple(0.5, 3));
  const ModelOptions model{Device::cpu(), Precision::bf16, 3};
  EXPECT_EQ(model.seed, 3);
  const FitOptions fitting{2, 3, false, std::nullopt, true};
  EXPECT_EQ(std::tuple(fitting.epochs, fitting.batch, fitting.shuffle), std::tuple(2, 3, false));
  const BatchOptions batches{2, false, 3, Device::cpu()};
  EXPECT_EQ(std::tuple(batches.batch, batches.shuffle, batches.seed), std::tuple(2, false, 3));
  const Sgd sgd{2, 3, 4, true, nullptr};
  EXPECT_EQ(std::tuple(sgd.rate, sgd.momentum, sgd.weight_decay), std::tuple(2, 3, 4));
  const Adam adam{2, 3, 4, 5, 6, nullptr};
  EXPECT_EQ(std::tuple(adam.rate, adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay),
            std::tuple(2, 3, 4, 5, 6));
}

}  // namespace
}  // namespace lamina::test::rules_test
