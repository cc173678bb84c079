// The files come from tests/fixtures/generate_onnx.py. scripts/test-onnx holds each op against ONNX's own
// suite.

#include <algorithm>
#include <random>

#include "onnx/proto.hpp"
#include "tests/files/bytes.hpp"
#include "tests/fixtures/fixture.hpp"
#include "tests/onnx/round_trip.hpp"

namespace lamina::test::import_test {
namespace {

namespace fs = std::filesystem;
using detail::onnx::GraphProto;
using detail::onnx::Ints;
using detail::onnx::NodeProto;
const double tolerance = tolerance_of(Precision::f32);

fs::path fixture_file(const std::string& name) { return "tests/fixtures/" + name + ".onnx"; }

Model imported(const std::string& name, const ModelOptions& options) {
  const std::vector<Input> tokens{input<int>(4), input<int>(4)};
  return import_onnx(fixture_file(name),
                     {.model = options, .inputs = name == "encoder" ? tokens : std::vector<Input>()});
}

std::vector<Tensor> inputs_of(const Fixture& fixture) {
  std::vector<Tensor> inputs;
  for (const auto& [key, tensor] : fixture.numbered("input")) inputs.push_back(tensor);
  return inputs;
}

Step descent(const Model& model, Optimizer& sgd) {
  return Step([&](const std::vector<Value>& in) { sgd.minimize(mean(square(model.outputs(in)[0]))); });
}

/// A file whose `nodes` lead from "x" [batch, 4] to "y".
struct SmallFile {
  SmallFile(std::vector<NodeProto> nodes, std::map<std::string, Tensor> initializers = {},
            std::int64_t opset = 17) {
    const GraphProto graph{std::move(nodes), std::move(initializers), {{"x", 1, Ints{-1, 4}}}, {{"y", 1}}};
    detail::onnx::write_model({graph, opset, {}}, path, 0);
  }
  Model load() const { return import_onnx(path, {{.device = Device::cpu()}}); }
  testing::AssertionResult is_refused(std::vector<std::string> parts) const {
    parts.push_back(path.string());
    return throws([&] { load(); }, parts);
  }

  TemporaryFolder folder;
  fs::path path = folder / "model.onnx";
};

DEVICE_TEST(OnnxImport, PredictsTrainsAndExportsAsPyTorchDoes) {
  for (const std::string name : {"convnet", "encoder", "mixed"}) {
    const Fixture fixture("onnx", name);
    const Model model = imported(name, {.device = device});
    const std::vector<Tensor> inputs = inputs_of(fixture);
    EXPECT_TRUE(near(model.predict_outputs(inputs)[0], fixture["output"], tolerance)) << name;
    Optimizer sgd(Sgd{.rate = 0.5}, model);
    descent(model, sgd)(inputs);
    EXPECT_TRUE(near(model.predict_outputs(inputs)[0], fixture["trained"], tolerance)) << name;
    if (name == "convnet") {
      EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance));
    }
    if (name != "encoder") expect_round_trip("imported_" + name, model, inputs);
  }
}

DEVICE_TEST(OnnxImport, RunsInEveryPrecision) {
  for (const Precision precision : {Precision::f64, Precision::tf32, Precision::bf16, Precision::f16}) {
    for (const std::string name : {"convnet", "encoder"}) {
      const Fixture fixture("onnx", name);
      EXPECT_TRUE(near(imported(name, {device, precision}).predict_outputs(inputs_of(fixture))[0],
                       fixture["output"], std::max(tolerance, tolerance_of(precision))));
    }
  }
}

DEVICE_TEST(OnnxImport, AFixedBatchSizeTakesTurns) {
  const Fixture fixture("onnx", "convnet");
  const Model model = imported("convnet_fixed", {.device = device});
  for (const std::int64_t count : {1, 2, 3})
    EXPECT_TRUE(
        near(model.predict(fixture["input0"].rows(0, count)), fixture["output"].rows(0, count), tolerance));
}

DEVICE_TEST(OnnxImport, FreezesAndSaves) {
  const Fixture fixture("onnx", "convnet");
  Model model = imported("convnet", {.device = device}), other = imported("convnet", {.device = device});
  model.freeze("norm");
  Optimizer sgd(Sgd{.rate = 0.5}, model);
  descent(model, sgd)(fixture["input0"]);
  for (const auto& [path, before] : snapshot(other))
    EXPECT_EQ(static_cast<bool>(same(model.parameter(path).tensor(), before)), path.starts_with("norm."))
        << path;
  const TemporaryFolder folder;
  model.save(folder / "weights");
  other.load(folder / "weights");
  EXPECT_TRUE(same(other.predict(fixture["input0"]), model.predict(fixture["input0"])));
}

DEVICE_TEST(OnnxImport, DropoutFollowsTheMode) {
  const Model model = imported("dropout", {.device = device});
  const Tensor x = Tensor::full({4, 1000}, 3);
  EXPECT_TRUE(same(model.predict(x), x));
  const auto dropped = Step([&](Value in) { return model(in); })(x).to_vector<double>();
  EXPECT_NEAR(std::ranges::count(dropped, 0), 1000, 120);
  EXPECT_EQ(std::ranges::count(dropped, 0) + std::ranges::count(dropped, 4), 4000);
}

DEVICE_TEST(OnnxImport, TakesANewHead) {
  const Fixture fixture("onnx", "convnet");
  const fs::path file = fixture_file("convnet");
  Model model(input(2, 6, 6) | named("body", onnx_backbone(file)) | named("head", linear(3)),
              {.device = device});
  const Model whole = import_onnx(file, {{device}});
  for (const std::string name : {"weight", "bias"})
    model.parameter("head." + name).set(whole.parameter("fc." + name).tensor());
  EXPECT_TRUE(near(model.predict(fixture["input0"]), fixture["output"], tolerance));
  EXPECT_EQ(model.parameters().size(), whole.parameters().size());

  const Model front(input(2, 6, 6) | onnx_layer(file, "/conv/Conv_output_0"), {.device = device});
  const Model cut = import_onnx(file, {.model = {device}, .outputs = {"/conv/Conv_output_0", "x"}});
  Model by_hand(input(2, 6, 6) | conv2d(4, 3, {.padding = 1, .bias = false}), {.device = device});
  by_hand.parameter("0.weight").set(whole.parameter("conv.weight").tensor());
  EXPECT_EQ(front.state().size(), 1);
  EXPECT_TRUE(same(front.predict(fixture["input0"]), by_hand.predict(fixture["input0"])));
  EXPECT_TRUE(same(cut.predict_outputs({fixture["input0"]})[0], by_hand.predict(fixture["input0"])));
  EXPECT_TRUE(throws([&] { onnx_layer(file, "conv"); }, {"no value named 'conv'"}));
}

DEVICE_TEST(OnnxImport, GetsThePlanOfTheNetworkWrittenByHand) {
  const auto plan_of = [](const Model& model, const std::vector<Tensor>& inputs) {
    Optimizer sgd(Sgd{}, model);
    return descent(model, sgd).describe(inputs);
  };
  const Model by_hand(input(2, 6, 6) | conv2d(4, 3, {.padding = 1, .bias = false}) | batch_norm() | relu() |
                          max_pool2d(2) | flatten() | linear(3),
                      {.device = device});
  const std::vector<Tensor> images = inputs_of(Fixture("onnx", "convnet"));
  EXPECT_EQ(std::ranges::count(plan_of(imported("convnet", {.device = device}), images), '\n'),
            std::ranges::count(plan_of(by_hand, images), '\n'));

  const Model encoder = imported("encoder", {.device = Device::cpu()});
  const std::string plan =
      plan_of(encoder, {Tensor::full({2, 64}, 1, DType::i32), Tensor::full({2, 64}, 1, DType::i32)});
  EXPECT_NE(plan.find("attention"), std::string::npos) << plan;
}

TEST(OnnxImport, HoldsInputsToTheFilesSizes) {
  EXPECT_TRUE(throws([] { import_onnx(fixture_file("encoder")); }, {"[-1]", "`inputs`"}));
  const Model model = imported("convnet", {}), encoder = imported("encoder", {});
  EXPECT_TRUE(throws([&] { model.predict(Tensor::full({1, 2, 12, 3}, 0)); },
                     {"'x' is [-1, 2, 6, 6]", "[1, 2, 12, 3]"}));
  const Tensor ids = Tensor::full({1, 4}, 7, DType::i32);
  EXPECT_TRUE(throws([&] { encoder.predict(ids, ids).to_vector<float>(); }, {"index", "7"}));
}

TEST(OnnxImport, OneErrorListsEveryMissingOp) {
  const SmallFile file({{"Det", "", {"x"}, {"a"}},
                        {"Relu", "", {"a"}, {"b"}},
                        {"Einsum", "", {"b"}, {"y"}},
                        {"Unused", "", {"x"}, {"c"}}});
  EXPECT_TRUE(file.is_refused({"not supported: 'Det', 'Einsum'"}));
  EXPECT_TRUE(SmallFile({{"Relu", "", {"x"}, {"y"}}}, {}, 11).is_refused({"opset 11", "13"}));
}

TEST(OnnxImport, IgnoresNothingInANode) {
  const auto node = [](const NodeProto& only) { return SmallFile({only}); };
  EXPECT_TRUE(
      node({"Relu", "n", {"x"}, {"y"}, {{"leak", 0.1F}}}).is_refused({"Relu node 'n'", "attribute 'leak'"}));
  EXPECT_TRUE(node({"Relu", "n", {"x", "x"}, {"y"}}).is_refused({"input 1"}));
  EXPECT_TRUE(node({"Relu", "n", {"x"}, {"z", "y"}}).is_refused({"output 1"}));
  EXPECT_TRUE(node({"Softmax", "n", {"x"}, {"y"}, {{"axis", 1.0F}}}).is_refused({"axis", "wrong type"}));
  EXPECT_TRUE(
      node({"Gelu", "n", {"x"}, {"y"}, {{"approximate", std::string("fast")}}}).is_refused({"'fast'"}));
  EXPECT_TRUE(node({"Reshape", "n", {"x", "x"}, {"y"}}).is_refused({"input 1 must follow from constants"}));
  EXPECT_TRUE(node({"Relu", "n", {"y"}, {"y"}}).is_refused({"no value named 'y'"}));
}

TEST(OnnxImport, IntegerDivisionTruncatesAndRefusesZero) {
  const SmallFile file(
      {{"Cast", "", {"x"}, {"i"}, {{"to", std::int64_t{7}}}}, {"Div", "", {"top", "i"}, {"y"}}},
      {{"top", list_of({7, -7, 7, -9}, DType::i64)}});
  const Model model = file.load();
  EXPECT_TRUE(same(model.predict(tensor_of({1, 4}, {2, 2, -1, -4})), tensor_of({1, 4}, {3, -3, -7, 2})));
  EXPECT_TRUE(throws([&] { model.predict(tensor_of({1, 4}, {2, 0, 1, 1})); }, {"divided by zero"}));
}

TEST(OnnxImport, OnlyRealInitialisersThatAreNotPlainNumbersAreTrained) {
  const Tensor one = list_of({1}), row = list_of({1, 2, 3, 4});
  const SmallFile file({{"Identity", "", {"a.bias"}, {"b.bias"}},
                        {"Constant", "", {}, {"fixed"}, {{"value", row}}},
                        {"Sum", "", {"x", "a.bias", "b.bias", "val_3", "row", "fixed"}, {"y"}}},
                       {{"a.bias", one}, {"val_3", one}, {"row", row}});
  EXPECT_TRUE(same(snapshot(file.load()), {{"a.bias", one}, {"b.bias", one}, {"row", row}}));
  EXPECT_TRUE(same(file.load().predict(tensor_of({1, 4}, {0, 0, 0, 1})), tensor_of({1, 4}, {5, 7, 9, 12})));
}

TEST(OnnxImport, ExternalDataStaysInsideTheFolder) {
  const SmallFile file({{"MatMul", "", {"x", "w"}, {"y"}}}, {{"w", Tensor::full({4, 256}, 1)}});
  const std::string bytes = read_bytes(file.path), data = read_bytes(file.folder / "model.onnx.data");
  fs::create_directories(file.folder / "inner/sub");
  const auto load_with = [&](const std::string& location) {
    const std::string changed =
        std::string(bytes).replace(bytes.find("model.onnx.data"), location.size(), location);
    return import_onnx(write_bytes(file.folder / "inner/model.onnx", changed), {{Device::cpu()}});
  };
  write_bytes(file.folder / "inner/sub/inside.data", data);
  EXPECT_TRUE(same(load_with("sub/inside.data").predict(Tensor::full({1, 4}, 1)), Tensor::full({1, 256}, 4)));
  write_bytes(file.folder / "outside.data", data);
  fs::create_symlink("../outside.data", file.folder / "inner/link.to.outside");
  for (const std::string location : {"../outside.data", "link.to.outside", "/an/absolute/on"})
    EXPECT_TRUE(throws([&] { load_with(location); }, {location, "inside the model's folder"}));
  write_bytes(file.folder / "inner/sub/inside.data", data.substr(1));
  EXPECT_TRUE(throws([&] { load_with("sub/inside.data"); }, {"no tensor [4, 256] at byte 0"}));
  EXPECT_TRUE(throws([&] { load_with("no.such.file.at"); }, {"no.such.file.at", "can't open"}));
}

TEST(OnnxImport, RefusesWhatIsPastItsLimits) {
  const TemporaryFolder folder;
  const auto refuses = [&](const std::string& bytes, const std::string& reason) {
    return throws([&] { import_onnx(write_bytes(folder / "bad", bytes)); }, {reason});
  };
  EXPECT_TRUE(refuses("", "no graph"));
  EXPECT_TRUE(refuses("some text", "not an ONNX file"));
  // A graph with one float initialiser of 2^35 elements, and no data.
  EXPECT_TRUE(refuses("\x3a\x0b\x2a\x09\x08\x80\x80\x80\x80\x80\x01\x10\x01", "doesn't fit its 0 bytes"));
  fs::resize_file(folder / "bad", std::uint64_t{1} << 31);
  EXPECT_TRUE(throws([&] { import_onnx(folder / "bad"); }, {"2 GiB"}));
  EXPECT_TRUE(SmallFile({{"Relu", std::string(1025, 'n'), {"x"}, {"y"}}}).is_refused({"longer than 1024"}));
  NodeProto nested{"Relu", "", {"x"}, {"y"}};
  for (int depth = 0; depth < 9; ++depth)
    nested = {"If",
              "",
              {"x"},
              {"y"},
              {{"then_branch", std::make_shared<GraphProto>(GraphProto{{nested}, {}, {}, {}})}}};
  EXPECT_TRUE(SmallFile({nested}).is_refused({"nested more than 8"}));
}

TEST(OnnxImport, ADamagedFileLoadsOrThrows) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string name : {"convnet", "mixed"}) {
    const std::string whole = read_bytes(fixture_file(name));
    for (int turn = 0; turn < 100; ++turn) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      if (turn % 10 == 0) bytes.resize(random() % bytes.size());
      refused +=
          throws([&] { import_onnx(write_bytes(folder / "bad", bytes), {{Device::cpu()}}); }, {}) ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace lamina::test::import_test
