#include <cmath>
#include <fstream>

#include "tests/support.hpp"

namespace lamina::test::pretrained_test {
namespace {

using Paths = std::vector<std::string>;

Paths paths_of(const Model& model) {
  Paths paths;
  for (const auto& [path, variable] : model.state()) paths.push_back(path);
  return paths;
}

DEVICE_TEST(Pretrained, DrawsOnlyWhatTheFileLacks) {
  const TemporaryFolder folder;
  std::map<std::string, int> draws;
  const auto network = [&](int classes) {
    const auto counted = as_layer([&](Scope& self, Value x) {
      return x * self.parameter("gain", x.shape().erased(0), [&](const Shape& shape, std::uint64_t seed) {
        return ++draws[self.path()], normal(0, 1)(shape, seed);
      });
    });
    return input(3) | named("first", counted) | linear(classes) | named("last", counted);
  };
  const Model source(network(4), {.device = device, .seed = 1});
  source.save(folder / "weights");
  draws.clear();
  const Model whole(network(4), {.device = device}, Pretrained{folder / "weights"});
  EXPECT_TRUE(same(snapshot(whole), snapshot(source)));
  EXPECT_TRUE(draws.empty());

  const Model tuned(network(2), {.device = device, .seed = 2},
                    Pretrained{folder / "weights", {.partial = true}});
  EXPECT_EQ(draws, (std::map<std::string, int>{{"last", 1}}));
  Model loaded_later(network(2), {.device = device, .seed = 2});
  loaded_later.load(folder / "weights", {.partial = true});
  EXPECT_TRUE(same(snapshot(tuned), snapshot(loaded_later)));
  EXPECT_TRUE(
      throws([&] { Model(network(2), {}, Pretrained{folder / "weights"}); }, {"weights", "last.gain"}));
}

TEST(Pretrained, LoadingHoldsOneTensorAtATime) {
  const TemporaryFolder folder;
  const Device cpu = Device::cpu();
  Model model(input(100) | repeat(20, linear(100)), {.device = cpu});
  model.save(folder / "weights");
  cpu.reset_peak_memory();
  model.load(folder / "weights");
  EXPECT_EQ(cpu.memory().peak - cpu.memory().current, 100 * 100 * sizeof(float));
}

TEST(Pretrained, DamageInTheLastTensorChangesNothing) {
  const TemporaryFolder folder;
  const auto network = input(2) | linear(2) | linear(2);
  Model(network).save(folder / "weights");
  std::fstream(folder / "weights", std::ios::in | std::ios::out).seekp(-2, std::ios::end) << "xy";
  Model model(network);
  const Snapshot before = snapshot(model);
  EXPECT_TRUE(throws([&] { model.load(folder / "weights"); }, {"weights", "checksum", "1.weight"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

DEVICE_TEST(Pretrained, TransposesAndSplits) {
  const TemporaryFolder folder;
  write_safetensors(folder / "packed", {.tensors = {{"both.weight", tensor_of({2, 3}, {1, 2, 3, 4, 5, 6})},
                                                    {"both.bias", list_of({7, 8, 9})}}});
  Model model(input(2) | concat(named("query", linear(2)), named("key", linear(1))), {.device = device});
  LoadOptions options{
      .transpose = [](const std::string& key) { return key.ends_with("weight"); },
      .split =
          [](const std::string& key) { return Paths{"0.query" + key.substr(4), "0.key" + key.substr(4)}; }};
  model.load(folder / "packed", options);
  EXPECT_TRUE(same(snapshot(model), {{"0.query.weight", tensor_of({2, 2}, {1, 4, 2, 5})},
                                     {"0.key.weight", tensor_of({1, 2}, {3, 6})},
                                     {"0.query.bias", list_of({7, 8})},
                                     {"0.key.bias", list_of({9})}}));
  options.transpose = nullptr;
  EXPECT_TRUE(throws([&] { model.load(folder / "packed", options); },
                     {"packed", "both.weight", "2 rows", "3 together"}));
  options.transpose = [](const std::string&) { return true; };
  EXPECT_TRUE(throws([&] { model.load(folder / "packed", options); }, {"both.bias", "only a matrix"}));
}

TEST(Pretrained, SavesParametersIn16BitsAndATieOnce) {
  const TemporaryFolder folder;
  const auto network = input(2) | linear(2) | batch_norm() | tied("0.weight", linear(2, {.bias = false}));
  Model model(network, {.device = Device::cpu()});
  model.parameter("0.weight").set(tensor_of({2, 2}, {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11}));
  model.parameter("1.running_var").set(1e6 + 1);
  model.save(folder / "bf16", {.type = SavedType::bf16});
  model.save(folder / "f16", {.type = SavedType::f16, .tied_once = true});
  const Snapshot brain = read_safetensors(folder / "bf16").tensors,
                 half = read_safetensors(folder / "f16").tensors;
  EXPECT_EQ(brain.at("2.weight").dtype(), DType::bf16);
  EXPECT_TRUE(same(brain.at("0.weight"), tensor_of({2, 2}, {1, 1 + 0x1p-6, 1, 1})));
  EXPECT_TRUE(same(half.at("0.weight"), tensor_of({2, 2}, {1 + 0x1p-8, 1 + 0x3p-8, 1, 1 + 0x1p-9})));
  EXPECT_TRUE(same(half.at("1.running_var"), Tensor::full({2}, 1e6 + 1)));
  EXPECT_FALSE(half.contains("2.weight"));
  EXPECT_TRUE(same(Model(network, {}, Pretrained{folder / "f16"}).parameter("2.weight").tensor(),
                   half.at("0.weight")));

  model.parameter("0.bias").set(65'520);
  EXPECT_TRUE(
      throws([&] { model.save(folder / "f16", {.type = SavedType::f16}); }, {"0.bias", "65520", "F16"}));
  const Model wide(network, {.device = Device::cpu(), .precision = Precision::f64});
  wide.parameter("0.bias").set(1e300);
  EXPECT_TRUE(throws([&] { wide.save(folder / "f16", {.type = SavedType::bf16}); }, {"0.bias", "too large"}));
  EXPECT_TRUE(same(read_safetensors(folder / "f16").tensors, half));
}

TEST(Pretrained, EveryHalfIsSavedAsItselfAndTiesGoToTheEvenOne) {
  const auto half = [](int bits) {
    return bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
  };
  std::vector<double> values{INFINITY, NAN}, expected = values;
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const double low = half(bits), high = half(bits + 1);
    values.insert(values.end(),
                  {-high, (low + high) / 2, 0.51 * low + 0.49 * high, 0.49 * low + 0.51 * high});
    expected.insert(expected.end(), {-high, bits % 2 == 0 ? low : high, low, high});
  }
  const TemporaryFolder folder;
  const Model model(input(1) | linear(std::ssize(values)), {.device = Device::cpu()});
  model.parameter("0.bias").set(list_of(values));
  model.save(folder / "f16", {.type = SavedType::f16});
  EXPECT_TRUE(near(read_safetensors(folder / "f16").tensors.at("0.bias"), list_of(expected), 0));
}

TEST(Pretrained, ADottedNameIsAPath) {
  const auto gained =
      as_layer([](Scope& self, Value x) { return x * self.parameter("gain.value", {}, normal(0, 1)); });
  const auto layer = linear(2, {.bias = false});
  const Model dotted(input(2) | named("h.0", layer) | named("h.1", gained), {.seed = 1});
  const Model nested(input(2) | named("h", layer | gained), {.seed = 1});
  EXPECT_EQ(paths_of(dotted), (Paths{"h.0.weight", "h.1.gain.value"}));
  EXPECT_TRUE(same(snapshot(dotted), snapshot(nested)));
  for (const char* name : {"", ".a", "a.", "a..b"})
    EXPECT_TRUE(throws([&] { Model(input(2) | named(name, layer)); }, {"must not be empty"})) << name;
  EXPECT_TRUE(throws([&] { Model(input(2) | named("h", layer) | named("h.0", layer)); }, {"h.0", "inside"}));
  EXPECT_TRUE(throws([&] { Model(input(2) | named("h.0", layer) | named("h", layer)); }, {"inside"}));
}

TEST(Pretrained, FreezesByAPredicate) {
  Model model(input(3) | linear(4) | linear(5));
  model.freeze([](const NamedVariable& named) { return named.path.ends_with("weight"); });
  EXPECT_EQ(summary(model).trainable, 4 + 5);
  model.unfreeze([](const NamedVariable& named) { return named.variable.shape()[0] == 4; });
  EXPECT_EQ(summary(model).trainable, 12 + 4 + 5);
  model.freeze({});
  EXPECT_EQ(summary(model).trainable, 0);
}

}  // namespace
}  // namespace lamina::test::pretrained_test
