#include <cmath>
#include <cstdlib>

#include "examples/resnet18.hpp"
#include "tests/fixtures/fixture.hpp"

namespace lamina::test::weights_test {
namespace {

using Paths = std::vector<std::string>;
using Text = std::map<std::string, std::string>;

// generate_twin.py has the same in PyTorch.
constexpr auto twin = input(2, 6, 6) | conv2d(3, 3) | batch_norm() | relu() | max_pool2d(2) | flatten() |
                      dropout(0.5) | linear(5) | layer_norm() | linear(4, {.bias = false});

Model small(int classes, Device device = Device::cpu()) {
  return Model(input(3) | linear(4) | linear(classes), {.device = device});
}

DEVICE_TEST(Weights, OfAPyTorchTwinLoadInEveryType) {
  for (const std::string type : {"float16", "bfloat16", "float32", "float64"}) {
    Model model(twin, {.device = device});
    const auto unprefixed = [&](const std::string& key) {
      const std::string prefix = type + "/state/";
      return key.starts_with(prefix) ? key.substr(prefix.size()) : "";
    };
    model.load("tests/fixtures/twin.safetensors", {.rename = unprefixed});
    const Fixture expected("twin", type);
    EXPECT_TRUE(near(model.predict(expected["x"]), expected["y"], 1e-5)) << type;
  }
}

TEST(Weights, Bf16BatchNormStateLoadsAndItsCountStaysAScalar) {
  const TemporaryFolder folder;
  const Fixture stored("twin", "bfloat16");
  ASSERT_EQ(stored["state/1.weight"].dtype(), DType::bf16);
  Model model(twin, {.device = Device::cpu()});
  stored.load(model, "state");
  model.save(folder / "saved");
  const Snapshot saved = read_safetensors(folder / "saved").tensors;
  EXPECT_TRUE(same(saved, stored.group("state")));
  EXPECT_EQ(saved.at("1.num_batches_tracked").dtype(), DType::i64);
  EXPECT_EQ(saved.at("1.num_batches_tracked").shape(), Shape{});
  EXPECT_EQ(saved.at("1.num_batches_tracked").item(), 3);
}

// With LAMINA_TWIN set, it leaves its files in that folder for generate_twin.py.
DEVICE_TEST(Weights, ExportWithPyTorchsKeysShapesAndTypes) {
  const TemporaryFolder temporary;
  const char* kept = std::getenv("LAMINA_TWIN");
  const std::filesystem::path folder = kept != nullptr ? kept : temporary.path();
  Model model(twin, {.device = device, .seed = 1});
  const Tensor x = random_tensor({8, 2, 6, 6}, 1, DType::f32);
  fit(model, Dataset(x, random_integers({8}, 0, 3, 2)), cross_entropy(), Adam{.rate = 0.05},
      {.epochs = 3, .progress = false});
  model.save(folder / "weights.safetensors");
  write_safetensors(folder / "outputs.safetensors", {.tensors = {{"x", x}, {"y", model.predict(x)}}});

  const Snapshot ours = read_safetensors(folder / "weights.safetensors").tensors;
  const Snapshot theirs = Fixture("twin", "float32").group("state");
  EXPECT_EQ(ours.size(), theirs.size());
  for (const auto& [key, tensor] : theirs) {
    EXPECT_EQ(ours.at(key).shape(), tensor.shape()) << key;
    EXPECT_EQ(ours.at(key).dtype(), tensor.dtype()) << key;
  }
}

TEST(Weights, CarryMetadataThatCanBeReadFirst) {
  const TemporaryFolder folder;
  Model source = small(2);
  source.metadata()["classes"] = "\"chat\"\n犬";
  source.save(folder / "saved");
  EXPECT_EQ(read_metadata(folder / "saved"),
            (Text{{"classes", "\"chat\"\n犬"}, {"format", "pt"}, {"lamina.weights_version", "2"}}));
  Model model = small(2);
  model.metadata() = {{"classes", "old"}, {"own", "kept"}};
  model.load(folder / "saved");
  EXPECT_EQ(model.metadata(), (Text{{"classes", "\"chat\"\n犬"}, {"own", "kept"}}));

  std::filesystem::resize_file(folder / "saved", std::filesystem::file_size(folder / "saved") - 4);
  EXPECT_EQ(read_metadata(folder / "saved").size(), 3U);
  EXPECT_TRUE(read_metadata("tests/fixtures/twin.safetensors").empty());
  EXPECT_TRUE(throws([&] { read_metadata(folder / "absent"); }, {"absent"}));
}

TEST(Weights, OfANewerVersionAreRefused) {
  const TemporaryFolder folder;
  Model model = small(2);
  write_safetensors(folder / "newer", {snapshot(model), {{"lamina.weights_version", "3"}, {"a", "b"}}});
  EXPECT_TRUE(throws([&] { model.load(folder / "newer"); }, {"newer", "version '3'", "versions 1 to 2"}));
  EXPECT_TRUE(model.metadata().empty());
}

DEVICE_TEST(Weights, ListEveryMisfitOrLoadInPart) {
  const TemporaryFolder folder;
  Snapshot stored = snapshot(small(7));
  stored["extra"] = stored.extract("0.bias").mapped();
  write_safetensors(folder / "other", {stored, {{"classes", "seven"}}});
  Model model = small(2, device);
  Snapshot expected = snapshot(model);
  EXPECT_TRUE(throws([&] { model.load(folder / "other"); }, {"\"0.bias\" is missing", "\"extra\" isn't",
                                                             "\"1.weight\" is [7, 4]", "\"1.bias\" is [7]"}));
  const auto prefixed = [](const std::string& key) { return "module." + key; };
  EXPECT_TRUE(throws([&] { model.load(folder / "other", {true, prefixed}); }, {"module.0.weight"}));
  const auto merged = [](const std::string&) { return "0.weight"; };
  EXPECT_TRUE(throws([&] { model.load(folder / "other", {true, merged}); }, {"other", "twice"}));
  EXPECT_TRUE(throws([&] { run_once(device, [&] { model.load(folder / "other"); }); }, {"between steps"}));
  EXPECT_TRUE(same(snapshot(model), expected));

  const Skipped skipped = model.load(folder / "other", {.partial = true});
  EXPECT_EQ(skipped.missing, Paths{"0.bias"});
  EXPECT_EQ(skipped.extra, Paths{"extra"});
  EXPECT_EQ(skipped.misshapen, (Paths{"1.weight", "1.bias"}));
  expected["0.weight"] = stored["0.weight"];
  EXPECT_TRUE(same(snapshot(model), expected));
  EXPECT_TRUE(model.metadata().empty());
}

TEST(Weights, ThatAreTiedNeedOnePathAndOneValue) {
  const TemporaryFolder folder;
  const auto tied = [](Scope& self, Value x) {
    x = x * self.parameter("a", {1}, zeros());
    return x * self.tie("b", "a");
  };
  Model model(inputs(input(1)), tied, {.device = Device::cpu()});
  const auto load = [&](const Snapshot& stored) {
    write_safetensors(folder / "tied", {.tensors = stored});
    model.load(folder / "tied");
    return model.parameter("a").item();
  };
  EXPECT_TRUE(std::isnan(load({{"a", list_of({NAN})}, {"b", list_of({NAN})}})));
  EXPECT_EQ(load({{"a", list_of({1})}}), 1);
  EXPECT_EQ(load({{"b", list_of({2})}}), 2);
  EXPECT_EQ(load({{"a", list_of({3})}, {"b", list_of({3}, DType::bf16)}}), 3);
  EXPECT_TRUE(throws([&] { load({{"a", list_of({4})}, {"b", list_of({5})}}); }, {"ties", "\"a\"", "\"b\""}));
  EXPECT_TRUE(throws([&] { load({}); }, {"\"a\" is missing"}));
  EXPECT_EQ(model.parameter("a").item(), 3);
}

DEVICE_TEST(Weights, OfTimmsResNet18GivePyTorchsLogits) {
  const char* path = std::getenv("LAMINA_RESNET18");
  if (path == nullptr) GTEST_SKIP() << "set LAMINA_RESNET18 to model.safetensors of timm/resnet18.a1_in1k";
  Model model(networks::timm_resnet18(1000), {.device = device});
  model.load(path);
  std::vector<float> pixels;
  for (int plane = 1; plane <= 6; ++plane) {
    for (int row = 0; row < 224; ++row) {
      for (int column = 0; column < 224; ++column)
        pixels.push_back(2 * std::sin(column * row * plane / 500.0));
    }
  }
  EXPECT_TRUE(
      near(model.predict(Tensor({2, 3, 224, 224}, pixels)), Fixture("resnet18", "waves")["logits"], 1e-4));

  Model tuned(networks::timm_resnet18(3, 64), {.device = device});
  Snapshot expected = snapshot(model);
  for (const char* key : {"fc.weight", "fc.bias"}) expected[key] = tuned.parameter(key).tensor().clone();
  networks::load_timm_resnet18(tuned, path);
  const TemporaryFolder folder;
  write_safetensors(folder / "half",
                    {.tensors = {{"fc.bias", list_of({1})}, {"bn1.bias", Tensor::full({64}, 9)}}});
  EXPECT_TRUE(throws([&] { networks::load_timm_resnet18(tuned, folder / "half"); }, {"conv1.weight"}));
  EXPECT_TRUE(same(snapshot(tuned), expected));
}

}  // namespace
}  // namespace lamina::test::weights_test
