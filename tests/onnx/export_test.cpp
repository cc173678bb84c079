// The built-in layers are exported by tests/layers/cases_test.cpp.

#include <algorithm>
#include <random>

#include "examples/application_networks.hpp"
#include "examples/digit_networks.hpp"
#include "examples/finetune/language_models.hpp"
#include "examples/networks.hpp"
#include "examples/resnet18.hpp"
#include "onnx/proto.hpp"
#include "tests/files/bytes.hpp"
#include "tests/onnx/round_trip.hpp"

namespace lamina::test::export_test {
namespace {

using Values = std::vector<Value>;
using Names = std::vector<std::string>;
const ModelOptions on_cpu{.device = Device::cpu()};

void expect_exported(const std::string& name, Device device, const std::function<Values(Value)>& function) {
  const Model model(inputs(input(4, 6)), [=](Scope&, Value x) { return function(x); }, {.device = device});
  expect_round_trip(name, model, {random_tensor({3, 4, 6}, 1)});
}

detail::onnx::ModelProto exported(const Model& model, const OnnxExportOptions& options = {}) {
  const TemporaryFolder folder;
  export_onnx(model, folder / "model.onnx", options);
  return detail::onnx::read_model(folder / "model.onnx");
}

/// Without those that only hold or move numbers.
Names ops_of(const Model& model) {
  const std::set<std::string> dull{"Constant",  "Identity", "Reshape", "Transpose", "Squeeze",
                                   "Unsqueeze", "Split",    "Concat",  "Expand",    "Slice",
                                   "Shape",     "Mul",      "Add"};
  Names ops;
  for (const auto& node : exported(model).graph.nodes) {
    if (!dull.contains(node.op)) ops.push_back(node.op);
  }
  return ops;
}

DEVICE_TEST(OnnxExport, ElementwiseOpsAndReductions) {
  expect_exported("elementwise", device, [](Value x) -> Values {
    const Value whole = cast(x * 9, DType::i32), bytes = cast(abs(x) * 200, DType::u8);
    return {log1p(x * 1e-6),
            log1p(abs(x) * 9),
            expm1(x * 1e-6),
            pow(abs(x), x) + rsqrt(abs(x)) - sin(x) * cos(x),
            round(x * 4) + ceil(x) * sign(x),
            relu(whole) - abs(whole) * square(whole),
            maximum(bytes, bytes * bytes),
            where(x > 0, x < 0.5, !(x <= -0.5) && whole != 1),
            amax(x > 0.9, 2),
            amin(bytes, 1),
            sum(whole, {1, 2}),
            argmax(x, 2) + argmin(x, 2),
            norm(x, 1) + var(x, 1) + logsumexp(x, 1),
            sum(x),
            full({2, 3}, 7)};
  });
}

DEVICE_TEST(OnnxExport, ArrayOps) {
  expect_exported("arrays", device, [](Value x) -> Values {
    const Value y = flip(x, 2), whole = cast(x * 20, DType::i32), divisor = where(y < 0, -3, 4);
    const Value image = unsqueeze(x, 1), grid = reshape(x, {-1, 4, 3, 2}) * 1.2;
    return {tan(x),
            atan2(x, y),
            atan2(where(x > 0, 0, x), where(y > 0, 0, y)),
            x % y,
            floor_divide(x, y),
            whole % divisor,
            floor_divide(whole, divisor),
            cumsum(roll(x, 2, 2), 2),
            prod(x, 2),
            sort(x).values,
            ((x > 0) & (y > 0)) | ((x > 0.5) ^ (y > 0.5)),
            einsum("bij,bkj->bik", {x, y}),
            grid_sample(image, grid),
            grid_sample(image, grid, {.padding = GridPadding::reflection})};
  });
}

DEVICE_TEST(OnnxExport, BitwiseOps) {
  expect_exported("bits", device, [](Value x) -> Values {
    const Value a = cast(x * 2e9, DType::i32), b = flip(a, 2), bytes = cast(abs(x) * 255, DType::u8);
    const Value wide = cast(a, DType::i64) * 4'000'000'001, count = cast(x * 40, DType::i32);
    Values results{a & b,
                   a | b,
                   a ^ 31'153,
                   a >> count,
                   (a >> 16) << (count & 15),
                   wide ^ flip(wide, 1),
                   wide >> 2 * count,
                   bytes ^ flip(bytes, 2),
                   bytes << 3};
    // Their low bits would be lost in a comparison of reals.
    for (Value& result : results) result = result % 1009;
    return results;
  });
}

DEVICE_TEST(OnnxExport, ANormsSquaresDoNotOverflowInF16) {
  const Model model(
      input(8) | as_layer([](Value x) { return x * 3000; }) | linear(16, {.bias = false}) | rms_norm(),
      {device, Precision::f16, 1});
  const TemporaryFolder folder;
  export_onnx(model, folder / "model.onnx");
  const Tensor x = random_tensor({3, 8}, 1);
  EXPECT_TRUE(near(import_onnx(folder / "model.onnx", {{device, Precision::f16}}).predict(x),
                   model.predict(x), tolerance_of(Precision::f16)));
}

DEVICE_TEST(OnnxExport, IndexingAndProducts) {
  expect_exported("indexing", device, [](Value x) -> Values {
    const auto [best, places] = topk(x, 2, 1, false);
    return {best,
            gather(x, 1, places),
            scatter(x, 1, places, 5),
            scatter_add(x, 1, places * 0, best),
            one_hot(places, 4),
            slice(x, 2, 1, 6, 2),
            pad(x > 0, 1, -1, 2, 1),
            matmul(x, transpose(x, 1, 2)),
            matmul(x, transpose(select(x, 0, 0), 0, 1))};
  });
}

DEVICE_TEST(OnnxExport, SizesThatGrowWithTheBatch) {
  expect_exported("sizes", device, [](Value x) -> Values {
    const std::int64_t batch = x.shape()[0];
    const Value rows = reshape(x, {-1, 6}), twice = cat({x, -x}, 0);
    return {matmul(rows, transpose(rows, 0, 1)),
            slice(twice, 0, batch, 2 * batch),
            pad(x, 0, 1, 2),
            arange(3 * batch + 1),
            index_select(x, 0, (batch - 1) - arange(batch, DType::i64)),
            x - amax(x, 0, true)};
  });
}

DEVICE_TEST(OnnxExport, GradientsInsideAModel) {
  expect_exported("gradients", device, [](Value x) -> Values {
    const Value weight = sin(reshape(arange(12), {2, 6})), filter = cos(reshape(arange(24), {2, 4, 3}));
    const Value energy = sum(square(max_pool(x, 3, {.stride = 2, .padding = 1}))) +
                         sum(tanh(linear(x, weight))) + sum(square(slice(x, 2, 1, 6, 3))) +
                         sum(square(convolution(x, filter, {.stride = 2})));
    return gradients(energy, {x, weight});
  });
}

DEVICE_TEST(OnnxExport, Scans) {
  expect_exported("scans", device, [](Value x) -> Values {
    const Value first = select(x, 1, 0), weight = sin(reshape(arange(36), {6, 6}));
    const auto mix = [&](const Values& carry, const Values& in) {
      return Turn{{tanh(linear(in[0], weight) + carry[0] * first)}, {carry[0], in[0] > 0}};
    };
    const auto doubling = [](const Values& carry, const Values&) {
      return Turn{{carry[0] * 2}, carry, amax(carry[0]) > 3};
    };
    const auto nested = [&](const Values& carry, const Values& in) {
      return Turn{scan(mix, {carry[0] + in[0]}, {x}, {.axis = 1}).carry};
    };
    const Value count = argmax(select(select(x, 0, 0), 1, 0), 0) / 2 + 1;
    Values all;
    for (const Scanned& each :
         {scan(mix, {first}, {x}, {.axis = 1}), scan(mix, {first}, {x}, {.axis = 1, .reverse = true}),
          scan(mix, {first}, {x}, {.axis = 1, .reverse = true, .count = cast(count, DType::i32)}),
          scan(doubling, {first}, {}, {.axis = 1, .turns = 7}), scan(nested, {first}, {x}, {.axis = 1})}) {
      all.insert(all.end(), each.carry.begin(), each.carry.end());
      all.insert(all.end(), each.outputs.begin(), each.outputs.end());
    }
    all.push_back(gradient(sum(all[0]), x));
    return all;
  });
}

DEVICE_TEST(OnnxExport, ASampleWithoutStepsKeepsItsState) {
  const auto layer = [](Scope& self, Value x, Value lengths) { return lstm(2)(self, x, 0.5, -1, lengths); };
  expect_round_trip("no_steps", Model(inputs(input(3, 2), input<int>()), layer, {.device = device}),
                    {random_tensor({3, 3, 2}, 1), list_of({0, 3, 1}, DType::i32)});
}

DEVICE_TEST(OnnxExport, RandomWindows) {
  std::mt19937 random(1);
  const auto draw = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (int index = 0; index < 20; ++index) {
    const int kernel = draw(1, 4), stride = draw(1, 3), dilation = draw(1, 2), padding = draw(0, kernel / 2);
    const PoolOptions pool{stride, padding, dilation, draw(0, 1) == 1, draw(0, 1) == 1};
    const ConvTransposeOptions back{stride, padding, draw(0, stride - 1), dilation};
    const auto layer = [=](Scope& self, Value x) {
      return Values{max_pool(x, kernel, pool), avg_pool(x, kernel, pool),
                    self.apply("down", conv2d(2, kernel, {stride, padding, dilation, 2}), x),
                    self.apply("up", conv_transpose2d(3, kernel, back), x)};
    };
    const Shape shape{2, draw(7, 9), draw(7, 9)};
    expect_round_trip("windows" + std::to_string(index),
                      Model(inputs(input(shape)), layer, {.device = device}),
                      {random_tensor(shape.inserted(0, 2), index)});
  }
}

DEVICE_TEST(OnnxExport, DoubleStaysDoubleAndBf16BecomesFloat) {
  const auto network = input(3, 4) | linear(4) | transformer_block(2, {.hidden = 4}) | gru(2);
  expect_round_trip("double", Model(network, {device, Precision::f64}), {random_tensor({2, 3, 4}, 1)});
  const TemporaryFolder folder;
  export_onnx(Model(network, {device, Precision::bf16, 1}), folder / "bf16.onnx");
  const Tensor x = random_tensor({2, 3, 4}, 2);
  EXPECT_TRUE(near(import_onnx(folder / "bf16.onnx", {{device}}).predict(x),
                   Model(network, {device, Precision::f32, 1}).predict(x), tolerance_of(Precision::f32)));
}

DEVICE_TEST(OnnxExport, RecomputedAdaptedAndQuantisedModels) {
  const Model model(input(8) | recomputed(linear(6) | relu()) | linear(3), {.device = device, .seed = 1});
  expect_round_trip("recomputed", model, {random_tensor({3, 8}, 1)});
  Model adapted(input(8) | lora(linear(3), {.rank = 2}), {.device = device});
  adapted.initialize("", normal());
  expect_round_trip("lora", adapted, {random_tensor({3, 8}, 1)});
  expect_round_trip("quantised", quantize(model), {random_tensor({3, 8}, 1)});
}

TEST(OnnxExport, WritesTheNodesThatRuntimesKnow) {
  const auto images = input(1, 6, 6) | conv2d(2, 3) | batch_norm() | relu() | max_pool2d(2) | avg_pool2d(2) |
                      flatten() | dropout() | linear(3) | layer_norm() | softmax();
  EXPECT_EQ(ops_of(Model(images, on_cpu)), (Names{"Conv", "BatchNormalization", "Relu", "MaxPool",
                                                  "AveragePool", "Gemm", "LayerNormalization", "Softmax"}));
  EXPECT_EQ(ops_of(Model(input(3, 4) | lstm(2) | gru(2) | rnn(2) | multi_head_attention(1), on_cpu)),
            (Names{"LSTM", "GRU", "RNN", "Gemm", "MatMul", "Softmax", "MatMul", "Gemm"}));
}

TEST(OnnxExport, NamesItsValuesAndKeepsTheMetadata) {
  const auto layer = [](Scope& self, Value x, Value ids) {
    return Values{self.apply("head", linear(2), x), ids};
  };
  Model model(inputs(input(3), input<int>()), layer, on_cpu);
  model.metadata()["classes"] = "cat, dog";
  const auto file = exported(model, {.inputs = {"pixels", "ids"}});
  EXPECT_EQ(file.metadata, model.metadata());
  EXPECT_EQ(file.graph.inputs[1].name, "ids");
  EXPECT_EQ(file.graph.outputs[1].name, "output_1");
  EXPECT_EQ(file.graph.outputs[0].sizes, (detail::onnx::Ints{-1, 2}));
  EXPECT_TRUE(same(file.graph.initializers, snapshot(model)));
  EXPECT_TRUE(throws([&] { exported(model, {.inputs = {"x"}}); }, {"2 input(s)", "1 names"}));
  EXPECT_TRUE(throws([&] { exported(model, {.outputs = {"y", "head.bias"}}); }, {"head.bias", "taken"}));
}

DEVICE_TEST(OnnxExport, LargeWeightsGoToASecondFile) {
  const Model model(input(40) | linear(50) | linear(30), {.device = device});
  expect_round_trip("external", model, {random_tensor({2, 40}, 1)}, {.external_above = 1000});
  const TemporaryFolder folder;
  export_onnx(model, folder / "inside.onnx");
  export_onnx(model, folder / "outside.onnx", {.external_above = 1000});
  EXPECT_FALSE(std::filesystem::exists(folder / "inside.onnx.data"));
  EXPECT_EQ(std::filesystem::file_size(folder / "outside.onnx.data"), 4 * 4096);
  EXPECT_LT(std::filesystem::file_size(folder / "outside.onnx"), 2000);
}

TEST(OnnxExport, NamesTheLayerThatItCannotWriteAndKeepsTheOldFile) {
  const TemporaryFolder folder;
  const auto path = write_bytes(folder / "model.onnx", "old");
  const auto refuses = [&](const std::function<Value(Scope&, Value)>& layer, const std::string& reason) {
    const Model model(input(2) | linear(2) | named("odd", layer), on_cpu);
    return throws([&] { export_onnx(model, path); }, {"layer odd", reason});
  };
  EXPECT_TRUE(
      refuses([](Scope&, Value x) { return CustomOp{"cube"}({x}, x.shape(), x.dtype()); }, "\"cube\""));
  EXPECT_TRUE(refuses([](Scope&, Value x) { return x - mean(x, 0, true); }, "batch size"));
  EXPECT_TRUE(refuses([](Scope&, Value x) { return stack(unbind(x, 0), 0); }, "batch size"));
  EXPECT_TRUE(refuses([](Scope&, Value x) { return slice(x, 0, 0, (x.shape()[0] + 1) / 2); }, "batch size"));
  EXPECT_TRUE(refuses([](Scope&, Value x) { return x * Variable(1.0 / x.shape()[0]); }, "batch size"));
  EXPECT_TRUE(refuses([](Scope& self, Value x) { return x + self.random().normal(x.shape()); }, "random"));
  EXPECT_EQ(read_bytes(path), "old");
}

TEST(OnnxExport, TheExamplesModels) {
  if (onnx_cases() == nullptr) GTEST_SKIP() << "scripts/test-onnx runs it, for ONNX Runtime";
  using namespace networks;
  const auto add = [](const std::string& name, const Model& model) {
    std::vector<Tensor> samples;
    for (const Input& in : model.inputs()) {
      const Shape shape = in.shape.inserted(0, 3);
      samples.push_back(in.indices ? random_integers(shape, 1, 7, 1) : random_tensor(shape, 1));
    }
    export_case(std::filesystem::path(onnx_cases()) / ("example_" + name), model, samples);
  };
  add("mlp", Model(mlp));
  add("lenet", Model(lenet));
  add("mnist_cnn", Model(mnist_cnn));
  add("resnet9", Model(resnet9));
  add("resnet20", Model(resnet20));
  add("resnet18", Model(timm_resnet18(10, 64)));
  add("transformer", Model(transformer(20)));
  add("encoder", Model(vae::encoding));
  add("decoder", Model(vae::decoding));
  add("generator", Model(gan::generating));
  add("discriminator", Model(gan::judging));
  add("ctc", Model(inputs(input(7, 112), input<int>()), ctc::reader));
  add("ppo", Model(ppo::network(2)));
  add("pinn", Model(inputs(input(1), input(1)), &pinn::solution));
  add("segment", Model(segment::unet(4, 3)));
  add("field", Model(field::network));
  for (const bool is_gpt2 : {true, false}) {
    const finetune::Architecture architecture{.is_gpt2 = is_gpt2,
                                              .vocabulary = 20,
                                              .context = 8,
                                              .width = 16,
                                              .hidden = 24,
                                              .depth = 2,
                                              .heads = 4,
                                              .key_heads = is_gpt2 ? 4 : 2,
                                              .head_width = 4,
                                              .epsilon = 1e-5,
                                              .rotary_base = 1e4,
                                              .ties_embedding = true};
    add(is_gpt2 ? "gpt2" : "llama", Model(inputs(input<int>(5)), architecture));
  }
}

}  // namespace
}  // namespace lamina::test::export_test
