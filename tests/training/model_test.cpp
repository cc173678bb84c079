#include <cstdlib>
#include <fstream>
#include <optional>

#include "tests/support.hpp"

namespace lamina::test {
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
}  // namespace lamina::test
