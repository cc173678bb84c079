#include <cmath>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <tuple>

#include "tests/support.hpp"

namespace lamina::test::model_test {
namespace {

constexpr auto network = input(3) | linear(4) | batch_norm() | linear(2);

DEVICE_TEST(Model, SavesAndLoadsItsWholeState) {
  const TemporaryFolder folder;
  const Model source(network, {.device = device});
  run_once(device, [&](Value x) { source(x); }, random_tensor({5, 3}, 1));
  source.save(folder / "model.safetensors");
  const Snapshot saved = read_safetensors(folder / "model.safetensors").tensors;
  EXPECT_TRUE(same(saved, snapshot(source)));
  EXPECT_EQ(saved.at("1.num_batches_tracked").dtype(), DType::i64);
  EXPECT_EQ(saved.at("1.num_batches_tracked").shape(), Shape{});

  Model model(network, {.device = device, .precision = Precision::f64});
  model.load(folder / "model.safetensors");
  EXPECT_TRUE(same(snapshot(model), saved));
}

DEVICE_TEST(Model, LoadsBf16Weights) {
  const TemporaryFolder folder;
  Snapshot state = snapshot(Model(network, {.device = device}));
  for (auto& [path, tensor] : state) {
    if (is_real(tensor.dtype())) tensor = tensor.to(DType::bf16);
  }
  write_safetensors(folder / "narrow.safetensors", {.tensors = state});
  Model model(network, {.device = device});
  model.load(folder / "narrow.safetensors");
  EXPECT_TRUE(same(snapshot(model), state));
  EXPECT_EQ(model.parameter("0.weight").dtype(), DType::f32);
}

DEVICE_TEST(Model, AFailedLoadChangesNothing) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "bad.safetensors";
  Model model(network, {.device = device});
  const Snapshot before = snapshot(model);
  const auto load_edited = [&](const std::function<void(Snapshot&)>& edit) {
    Snapshot state = snapshot(Model(network, {.device = Device::cpu()}));
    edit(state);
    write_safetensors(path, {.tensors = state});
    return [&] { model.load(path); };
  };
  EXPECT_TRUE(throws([&] { model.load(path); }, {path}));
  EXPECT_TRUE(throws(load_edited([](Snapshot& state) { state.erase("2.bias"); }), {path, "2.bias"}));
  EXPECT_TRUE(throws(load_edited([](Snapshot& state) { state["9.bias"] = list_of({1}); }), {path, "9.bias"}));
  EXPECT_TRUE(throws(load_edited([](Snapshot& state) { state["2.weight"] = Tensor::full({4, 2}, 0); }),
                     {path, "2.weight", "[4, 2]", "[2, 4]"}));
  std::ofstream(path) << "not a model";
  EXPECT_TRUE(throws([&] { model.load(path); }, {path}));
  EXPECT_TRUE(same(snapshot(model), before));
}

DEVICE_TEST(Model, StepsSurviveAMove) {
  Model model(input(2) | linear(1), {.device = device});
  model.parameter("0.bias").set(0);
  model.parameter("0.weight").set(1);
  Step step([&](Value x) { return sum(model(x)); });
  EXPECT_EQ(step(Tensor::full({1, 2}, 1)).item(), 2);
  const Model heir(std::move(model));
  heir.parameter("0.weight").set(2);
  EXPECT_EQ(step(Tensor::full({1, 2}, 1)).item(), 4);
  EXPECT_EQ(step(Tensor::full({3, 2}, 1)).item(), 12);
}

DEVICE_TEST(Model, PredictsAnyNumberOfSamples) {
  const Model model(input(2) | relu(), {.device = device});
  for (const int count : {1, 2501}) {
    const Tensor x = random_integers({count, 2}, 0, 999, 1, DType::f32);
    const Tensor y = model.predict(x);
    EXPECT_EQ(y.device(), device);
    EXPECT_TRUE(same(y, x));
  }
}

DEVICE_TEST(Model, TakesAndGivesSeveralValues) {
  const auto split = [](Scope&, Value a, Value b) { return std::pair(a + b, a - b); };
  const auto join = [](Scope&, Value a, Value b) { return a * b; };
  const Model both(inputs(input(1), input(1)), split, {.device = device});
  const Model chained(inputs(input(1), input(1)), split | join, {.device = device});
  const Tensor five = tensor_of({1, 1}, {5});
  const Tensor three = tensor_of({1, 1}, {3});
  const std::vector<Tensor> outputs = both.predict_outputs({five, three});
  EXPECT_EQ(outputs.at(0).item(), 8);
  EXPECT_EQ(outputs.at(1).item(), 2);
  EXPECT_EQ(chained.predict(five, three).item(), 16);
  EXPECT_TRUE(throws([&] { both.predict(five, three); }, {"2"}));
  EXPECT_TRUE(throws([&] { chained.predict(five); }, {"2", "1"}));
}

DEVICE_TEST(Model, CopiesAndBlendsBetweenStepsAndInsideThem) {
  const Model source(network, {.device = device, .precision = Precision::f64});
  run_once(device, [&](Value x) { source(x); }, random_tensor({5, 3}, 1));
  const Snapshot far = snapshot(source);
  for (const bool inside : {false, true}) {
    Model target(network, {.device = device, .precision = Precision::f64});
    target.freeze();
    const auto perform = [&](const std::function<void()>& action) {
      if (inside) run_once(device, action);
      if (!inside) action();
    };
    for (const double share : {0.25, 0.5}) {
      Snapshot expected = snapshot(target);
      for (auto& [path, tensor] : expected) {
        std::vector<double> values = far.at(path).to_vector<double>();
        const std::vector<double> own = tensor.to_vector<double>();
        for (std::size_t i = 0; i < own.size() && is_real(tensor.dtype()); ++i)
          values[i] = own[i] + share * (values[i] - own[i]);
        tensor = tensor_of(tensor.shape(), values);
      }
      perform([&] { target.blend_from(source, share); });
      EXPECT_TRUE(near(snapshot(target), expected, 1e-14));
    }
    perform([&] { target.copy_from(source); });
    EXPECT_TRUE(same(snapshot(target), far));
  }
  EXPECT_TRUE(same(snapshot(source), far));
}

DEVICE_TEST(Model, BlendsATiedWeightOnceFromAnyDeviceAndPrecision) {
  const auto tied = [](Scope& self, Value x) {
    x = x * self.parameter("a", {1}, zeros());
    return x * self.tie("b", "a");
  };
  const auto loose = [](Scope& self, Value x) {
    return x * self.parameter("a", {1}, ones()) * self.parameter("b", {1}, ones());
  };
  Model target(inputs(input(1)), tied, {.device = device});
  const Model source(inputs(input(1)), tied, {.device = Device::cpu(), .precision = Precision::f64});
  source.parameter("a").set(8);
  target.blend_from(source, 0.25);
  EXPECT_EQ(target.parameter("b").item(), 2);
  const Model untied(inputs(input(1)), loose, {.device = device});
  EXPECT_TRUE(throws([&] { target.copy_from(untied); }, {"ties", "\"a\"", "\"b\""}));
  EXPECT_EQ(target.parameter("b").item(), 2);
}

TEST(Model, AFailedCopyListsThePathsAndChangesNothing) {
  Model model(network, {.device = Device::cpu()});
  const Model other(input(3) | linear(4) | linear(4) | linear(2, {.bias = false}) | linear(1),
                    {.device = Device::cpu()});
  const Snapshot before = snapshot(model);
  const std::vector<std::string> paths{"1.weight", "[4, 4]", "1.running_mean", "2.bias", "3.weight"};
  EXPECT_TRUE(throws([&] { model.copy_from(other); }, paths));
  EXPECT_TRUE(throws([&] { model.blend_from(other, 0.5); }, paths));
  EXPECT_TRUE(throws([&] { model.blend_from(model, 1.5); }, {"1.5"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

/// The paths at which `model` changes while `action` runs.
std::set<std::string> changed_by(const Model& model, const std::function<void()>& action) {
  const Snapshot before = snapshot(model);
  action();
  std::set<std::string> paths;
  for (const auto& [path, tensor] : snapshot(model)) {
    if (!same(tensor, before.at(path))) paths.insert(path);
  }
  return paths;
}

DEVICE_TEST(Freeze, TakesEffectInAStepThatWasAlreadyCompiled) {
  Model model(network, {.device = device});
  Optimizer sgd(Sgd{.rate = 0.1, .momentum = 0.9, .weight_decay = 0.1}, model);
  int traces = 0;
  Step step([&](Value x) {
    ++traces;
    sgd.minimize(mean(square(model(x))) + sum(square(model.parameter("1.weight"))));
  });
  const auto changed = [&] { return changed_by(model, [&] { step(random_tensor({5, 3}, 1, DType::f32)); }); };
  EXPECT_EQ(changed().size(), 9U);
  model.freeze("1");
  EXPECT_EQ(changed(), (std::set<std::string>{"0.weight", "0.bias", "2.weight", "2.bias"}));
  model.unfreeze("1");
  model.freeze("1");
  EXPECT_EQ(changed().size(), 4U);
  EXPECT_EQ(traces, 2);
  model.freeze();
  EXPECT_TRUE(changed().empty());
  model.unfreeze("2.bias");
  EXPECT_EQ(changed(), std::set<std::string>{"2.bias"});
  model.unfreeze();
  EXPECT_EQ(changed().size(), 9U);
}

DEVICE_TEST(Freeze, GradientsFlowThroughABatchNormOnItsRunningStatistics) {
  Model model(input(1) | linear(1, {.bias = false}) | batch_norm({.epsilon = 1}), {.device = device});
  model.parameter("0.weight").set(1);
  model.parameter("1.weight").set(6);
  model.parameter("1.running_mean").set(1);
  model.parameter("1.running_var").set(3);
  model.freeze("1");
  Optimizer sgd(Sgd{.rate = 1}, model);
  const auto train = [&](Value x) {
    const Value y = model(x);
    sgd.minimize(sum(y));
    return y;
  };
  // y = 3 (w x - 1), so the gradient is 3 (2 + 5).
  EXPECT_TRUE(near(run_once(device, train, tensor_of({2, 1}, {2, 5})), tensor_of({2, 1}, {3, 12}), 1e-6));
  EXPECT_NEAR(model.parameter("0.weight").item(), -20, 1e-5);
}

TEST(Freeze, DropsTheWeightGradientsProduct) {
  Model model(input(3) | linear(4) | linear(5), {.device = Device::cpu()});
  Optimizer sgd(Sgd{}, model);
  Step step([&](Value x) { sgd.minimize(mean(square(model(x)))); });
  const auto flops = [&] {
    double total = 0;
    for (const Profile::Entry& kernel : step.profile({random_tensor({7, 3}, 1)}).kernels)
      total += kernel.flops;
    return total;
  };
  const double before = flops();
  model.freeze("1");
  EXPECT_EQ(before - flops(), 2 * 7 * 4 * 5);
}

TEST(Freeze, TheLatestCallDecidesForATiedParameter) {
  const auto again = [](Scope& self, Value x) { return linear(x, self.tie("weight", "0.weight")); };
  Model model(input(2) | linear(2, {.bias = false}) | again, {.device = Device::cpu()});
  Optimizer sgd(Sgd{.rate = 0.1}, model);
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  const auto changed = [&] { return changed_by(model, [&] { step(random_tensor({3, 2}, 1)); }); };
  model.freeze("1");
  EXPECT_TRUE(changed().empty());
  model.unfreeze("0");
  EXPECT_EQ(changed().size(), 2U);
}

TEST(Freeze, StopsAUsersStateButNotDropout) {
  const auto counter = [](Scope& self, Value x) {
    const Variable calls = self.state("calls", Tensor::full({}, 0));
    if (self.training()) calls.assign(calls + 1);
    return x;
  };
  Model model(input(1) | counter | dropout(1), {.device = Device::cpu()});
  Step step([&](Value x) { return model(x); });
  model.freeze();
  EXPECT_EQ(step(Tensor::full({1, 1}, 1)).item(), 0);
  model.unfreeze();
  step(Tensor::full({1, 1}, 1));
  EXPECT_EQ(model.parameter("0.calls").item(), 1);
}

TEST(Freeze, TakesWholeNamesBetweenSteps) {
  Model model(input(1) | named("a", linear(1)) | named("ab", linear(1)), {.device = Device::cpu()});
  model.freeze("a");
  EXPECT_EQ(summary(model).trainable, 2);
  for (const char* path : {"b", "a.", "a.w", "a.weight.0"})
    EXPECT_TRUE(throws([&] { model.freeze(path); }, {path, "ab.bias"}));
  EXPECT_TRUE(throws([&] { run_once(Device::cpu(), [&] { model.unfreeze(); }); }, {"between steps"}));
}

TEST(Initialize, FollowsPyTorchsFans) {
  // The fans of [60, 20, 3, 5] are 300 in and 900 out.
  const std::vector<std::tuple<Initializer, double, bool>> cases{
      {he_uniform(), 2.0 / 300, true},
      {he_normal(), 2.0 / 300, false},
      {he_uniform({.slope = 2}), 0.4 / 300, true},
      {he_normal({.fan_out = true}), 2.0 / 900, false},
      {glorot_uniform(), 2.0 / 1200, true},
      {glorot_normal(3), 18.0 / 1200, false},
      {normal(0, 0.5), 0.25, false}};
  for (const auto& [initializer, variance, bounded] : cases) {
    double sum = 0;
    double squares = 0;
    double largest = 0;
    for (const double value : initializer({60, 20, 3, 5}, 1).to_vector<double>()) {
      sum += value;
      squares += value * value;
      largest = std::max(largest, std::abs(value));
    }
    // Four standard errors.
    EXPECT_NEAR(sum / 18000 / std::sqrt(variance), 0, 0.03);
    EXPECT_NEAR(squares / 18000 / variance, 1, 0.042);
    const double reach = largest / std::sqrt(3 * variance);
    EXPECT_TRUE(bounded ? reach > 0.999 && reach <= 1 : reach > 2) << reach;
  }
}

DEVICE_TEST(Initialize, GivesWhatBuildingWouldHave) {
  const auto layers = [](const Initializer& initializer) {
    return [=](Scope& self, Value x) {
      const auto inner = [&](Scope& own, Value y) {
        return linear(y, own.parameter("weight", {3, 3}, initializer));
      };
      x = self.apply("inner", inner, x);
      return linear(x, self.tie("tied", "inner.weight"));
    };
  };
  const Model built(inputs(input(3)), layers(he_normal()), {.device = device, .seed = 4});
  for (const char* path : {"", "inner", "inner.weight", "tied"}) {
    Model model(inputs(input(3)), layers(zeros()), {.device = device, .seed = 4});
    model.initialize(path, he_normal());
    EXPECT_TRUE(same(snapshot(model), snapshot(built)));
  }
}

TEST(Initialize, SetsTheChosenParametersOrNone) {
  Model model(network, {.device = Device::cpu()});
  const auto is_bias = [](const NamedVariable& named) { return named.path.ends_with("bias"); };
  EXPECT_EQ(changed_by(model, [&] { model.initialize(is_bias, constant(7)); }),
            (std::set<std::string>{"0.bias", "1.bias", "2.bias"}));
  EXPECT_EQ(changed_by(model, [&] { model.initialize("1", constant(3)); }),
            (std::set<std::string>{"1.weight", "1.bias"}));
  const Snapshot before = snapshot(model);
  EXPECT_TRUE(throws([&] { model.initialize("0", he_normal()); }, {"0.bias", "two axes"}));
  EXPECT_TRUE(throws([&] { model.initialize("3", zeros()); }, {"\"3\""}));
  EXPECT_TRUE(throws([&] { model.initialize("1.running_var", zeros()); }, {"no parameter"}));
  const auto misshapen = [](const Shape&, std::uint64_t) { return Tensor::full({4, 3}, 1); };
  EXPECT_TRUE(throws([&] { model.initialize("0", misshapen); }, {"0.bias", "[4]", "[4, 3]"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

TEST(Summary, CountsALeNetByHand) {
  Model model(input(1, 28, 28) | conv2d(6, 5, {.padding = 2}) | max_pool2d(2) | conv2d(16, 5, {.groups = 2}) |
                  flatten() | named("head", linear(10)),
              {.device = Device::cpu()});
  model.freeze("0");
  const Summary found = summary(model);
  ASSERT_EQ(found.layers.size(), 5U);
  EXPECT_EQ(found.layers[1].outputs, (std::vector<Shape>{{6, 14, 14}}));
  EXPECT_EQ(found.layers[2].flops, 2 * 16 * 10 * 10 * 3 * 25);
  EXPECT_EQ(found.parameters, 156 + 1216 + 16010);
  EXPECT_EQ(found.trainable, 1216 + 16010);
  EXPECT_EQ(found.flops, 235200 + 240000 + 32000);
  EXPECT_TRUE(to_string(found).ends_with("156 parameters are frozen\n"));
}

TEST(Summary, CountsATiedParameterOnceAndEveryUseOfIt) {
  const auto both = [](Scope&, Value x) { return std::pair(x, sum(x, 1)); };
  const Model model(inputs(input(3)),
                    [&](Scope& self, Value x) {
                      x = self.apply("twice", linear(3), self.apply("twice", linear(3), x));
                      return self.apply("both", both, linear(x, self.tie("weight", "twice.weight")));
                    },
                    {.device = Device::cpu()});
  EXPECT_EQ(to_string(summary(model)),
            "layer  type      output  parameters  FLOPs\n"
            "       Model     [3] []           9     18\n"
            "twice  Linear    [3]              3     36\n"
            "both   function  [3] []           0      0\n"
            "total                            12     54\n");
}

TEST(Model, NamesAnUnknownPath) {
  const Model model(network, {.device = Device::cpu()});
  EXPECT_TRUE(throws([&] { model.parameter("3.weight"); }, {"3.weight"}));
}

// Constructed before anything of the library's or the driver's, and so destroyed after it.
std::optional<Model> global_model;

DEVICE_TEST(Model, InAGlobalExitsSilently) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use_and_exit = [&] {
    global_model.emplace(network, ModelOptions{.device = device});
    global_model->predict(random_tensor({2, 3}, 1));
    std::exit(0);
  };
  EXPECT_EXIT(use_and_exit(), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace lamina::test::model_test
