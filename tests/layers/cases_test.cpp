// Each case is declared once, and held against finite differences, against PyTorch in every precision, and
// against its export to ONNX. Its twin in tests/fixtures/generate.py has the same name.

#include <optional>

#include "tests/fixtures/fixture.hpp"
#include "tests/onnx/round_trip.hpp"

namespace lamina::test::cases_test {
namespace {

struct CaseOptions {
  Mode mode = Mode::train;
  Loss loss = {};
};

/// Runs one forward and backward pass on the fixture's weights, and compares all that comes of it.
void expect_pytorch_results(Model model, const Fixture& fixture, const CaseOptions& options, bool plain) {
  fixture.load(model, "before");
  std::vector<std::string> names;
  std::vector<Tensor> arguments;
  for (const auto& [name, tensor] : fixture.numbered("input")) {
    if (is_real(tensor.dtype())) names.push_back(name);
    arguments.push_back(tensor);
  }
  const std::size_t input_count = arguments.size();
  for (const NamedVariable& parameter : model.parameters()) names.push_back(parameter.path);
  for (const auto& [name, tensor] : fixture.numbered("upstream")) arguments.push_back(tensor);
  if (options.loss) arguments.push_back(fixture["target"]);

  const auto pass = [&](const std::vector<Value>& in) {
    std::vector<Value> sources(in.begin(), in.begin() + input_count);
    std::vector<Value> outputs = model.outputs(sources, options.mode);
    if (options.loss) outputs[0] = options.loss(outputs[0], in.back());
    std::erase_if(sources, [](Value x) { return !is_real(x.dtype()); });
    for (const NamedVariable& parameter : model.parameters()) sources.emplace_back(parameter.variable);
    Value total = 0;
    for (std::size_t i = 0; i < outputs.size(); ++i) total = total + sum(outputs[i] * in.at(input_count + i));
    std::vector<Value> results = gradients(total, sources);
    results.insert(results.end(), outputs.begin(), outputs.end());
    return results;
  };
  const Results results = Step(pass, {.device = model.device(), .plain = plain})(arguments);

  const double tolerance = tolerance_of(model.precision());
  Snapshot slopes;
  std::size_t next = 0;
  for (const std::string& name : names) slopes.emplace(name, results[next++]);
  EXPECT_TRUE(near(slopes, fixture.group("gradient"), tolerance));
  for (const auto& [name, tensor] : fixture.numbered("output"))
    EXPECT_TRUE(near(results[next++], tensor, tolerance)) << name;
  EXPECT_EQ(next, results.size());
  Snapshot after = fixture.group("changed");
  after.merge(fixture.group("before"));
  EXPECT_TRUE(near(snapshot(model), after, tolerance));
}

/// `declared` is the shape that the layers say they give, if they do.
void add_case(const std::string& name, const detail::ModelMaker& build, const CaseOptions& options,
              const std::optional<Shape>& declared) {
  const auto compare = [&](const std::string& variant, Precision precision, bool plain) {
    add_device_test("LayerMatchesPyTorch", name + "_" + variant, [=](Device device) {
      expect_pytorch_results(build({.device = device, .precision = precision}), Fixture("layers", name),
                             options, plain);
    });
  };
  for (const Precision precision :
       {Precision::f64, Precision::f32, Precision::tf32, Precision::bf16, Precision::f16}) {
    compare(to_string(precision), precision, false);
  }
  compare("plain", Precision::f64, true);
  add_device_test("OnnxLayer", name, [=](Device device) {
    const Fixture fixture("layers", name);
    Model model = build({.device = device});
    fixture.load(model, "before");
    std::vector<Tensor> inputs;
    Step with_more_samples([](Value x) { return cat({x, is_real(x.dtype()) ? -x : x}, 0); });
    for (const auto& [key, tensor] : fixture.numbered("input")) inputs.push_back(with_more_samples(tensor));
    expect_round_trip(name, model, inputs);
  });
  add_device_test("LayerGradients", name, [=](Device device) {
    const Fixture fixture("layers", name);
    const std::int64_t batch = fixture.numbered("input").begin()->second.shape()[0];
    const GradientReport report = detail::check_model(
        build, options.loss, options.loss ? std::optional(fixture["target"]) : std::nullopt,
        {.device = device, .batch = batch, .mode = options.mode});
    EXPECT_TRUE(report) << report;
    EXPECT_EQ(report.entries.size(), fixture.group("gradient").size());
    if (declared && !options.loss) {
      EXPECT_EQ(*declared, fixture["output"].shape().erased(0));
    }
  });
}

template <class Layers>
void add(const std::string& name, const Network<Layers>& network, const CaseOptions& options = {}) {
  std::optional<Shape> declared;
  if constexpr (detail::Shaped<Layers>) declared = network.output();
  add_case(name, [=](const ModelOptions& chosen) { return Model(network, chosen); }, options, declared);
}

template <std::size_t Count, class Layer>
void add(const std::string& name, const std::array<Input, Count>& in, const Layer& layer) {
  add_case(name, [=](const ModelOptions& chosen) { return Model(in, layer, chosen); }, {}, std::nullopt);
}

void add_activations() {
  const auto stretched = input(9) | as_layer([](Value x) { return x * 4; });
  add("tanh", stretched | tanh());
  add("leaky_relu", stretched | leaky_relu());
  add("clipped_relu", stretched | clipped_relu(2));
  add("elu", stretched | elu(0.7));
  add("gelu", stretched | gelu());
  add("gelu_tanh", stretched | gelu({.approximate = true}));
  add("silu", stretched | silu());
  add("softplus", stretched | softplus(8));
  add("softmax", input(3, 4) | softmax());
  add("log_softmax", input(3, 4) | log_softmax(0));
}

void add_windows() {
  add("conv1d", input(2, 7) | conv1d(3, 3, {.stride = 2, .padding = 1}));
  add("conv3d", input(2, 3, 3, 4) | conv3d(2, {2, 1, 3}, {.stride = {1, 2, 1}, .padding = {1, 0, 0}}));
  add("conv_same", input(2, 4, 3) | conv2d(2, {4, 2}, {.padding = "same", .dilation = {1, 2}}));
  add("conv_multiplier", input(2, 5) | conv1d(6, 2, {.groups = 2}));
  add("conv_transpose1d", input(2, 4) | conv_transpose1d(3, 2, {.output_padding = 2, .dilation = 3}));
  add("conv_transpose2d",
      input(4, 2, 3) |
          conv_transpose2d(2, {3, 2},
                           {.stride = 2, .padding = {1, 0}, .output_padding = {1, 0}, .groups = 2}));
  add("conv_transpose3d", input(2, 2, 1, 2) | conv_transpose3d(1, 2, {.stride = {1, 2, 3}, .bias = false}));

  add("max_pool1d", input(2, 8) | max_pool1d(2, {.padding = 1, .dilation = 2, .ceil_mode = true}));
  add("max_pool3d", input(2, 3, 3, 4) | max_pool3d(2, {.padding = {1, 0, 0}, .ceil_mode = true}));
  add("avg_pool1d", input(2, 7) | avg_pool1d(3, {.stride = 2, .padding = 1}));
  add("avg_pool2d", input(2, 4, 6) | avg_pool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true}));
  add("avg_pool3d",
      input(1, 3, 3, 4) |
          avg_pool3d({2, 3, 2}, {.stride = 2, .padding = {1, 1, 0}, .count_include_pad = false}));
  add("global_max_pool", input(2, 2, 3) | global_max_pool());
  add("adaptive_avg_pool", input(2, 4, 5, 2) | adaptive_avg_pool({2, 3, 3}));
  add("adaptive_max_pool", input(2, 5, 7) | adaptive_max_pool(3));

  add("upsample_nearest", input(2, 2, 3) | upsample({2, 3}));
  add("upsample_nearest_to", input(2, 3, 5) | upsample_to({7, 3}));
  add("upsample_linear", input(2, 3) | upsample(3, {.mode = Interpolation::linear}));
  add("upsample_fraction", input(1, 2, 3) | upsample(3.4));
  add("upsample_linear_fraction", input(1, 3, 5) | upsample(1.5, {.mode = Interpolation::linear}));
  add("upsample_corners",
      input(2, 3, 4) | upsample_to({5, 3}, {.mode = Interpolation::linear, .align_corners = true}));
  add("upsample_trilinear", input(1, 2, 5, 2) | upsample_to({3, 2, 4}, {.mode = Interpolation::linear}));
  add("pad_constant", input(2, 2, 3) | pad({2, -1, 0, 1}, {.value = 0.5}));
  add("pad_reflect", input(1, 3, 4) | pad({3, 1, 0, 2}, {.mode = PadMode::reflect}));
  add("pad_replicate", input(2, 2) | pad({3, 1}, {.mode = PadMode::replicate}));
  add("pad_circular", input(1, 2, 3) | pad({1, 3, 2, 0}, {.mode = PadMode::circular}));
  add("reshape_permute", input(12) | reshape({2, -1, 2}) | permute({-1, 0, 1}));
}

void add_sample_norms() {
  add("layer_norm", input(3, 5) | layer_norm());
  add("layer_norm_axes", input(2, 2, 3) | layer_norm({.axes = 2, .epsilon = 0.01, .bias = false}));
  add("rms_norm", input(3, 5) | rms_norm());
  add("group_norm", input(6, 2, 2) | group_norm(2));
  add("scale_bias", input(3, 4) | learned_scale() | learned_bias(-1));
}

void add_sequences() {
  add("embedding", input<int>(3) | embedding(5, 3, {.padding_index = -2}));
  add("positional_embedding", input(3, 2) | positional_embedding(5));
  add("tied", input<int>(3) | embedding(5, 3) | tanh() | tied("0.weight", linear(5)));

  const Input padding = input<int>(3);
  add("attention", input(3, 4) | multi_head_attention(2));
  add("attention_masks", inputs(input(3, 4), padding),
      multi_head_attention(2, {.causal = true, .bias = false}));
  add("attention_memory", inputs(input(2, 4), input(3, 4), padding), multi_head_attention(2));
  add("attention_widths", inputs(input(2, 4), input(3, 3), input(3, 2), input(3)), multi_head_attention(2));
  add("transformer", input(3, 4) | transformer_block(2, {.hidden = 6}), {.mode = Mode::eval});
  add("transformer_causal", input(3, 4) | transformer_block(2, {.hidden = 6,
                                                                .dropout = 0,
                                                                .activation = gelu(),
                                                                .norm_first = true,
                                                                .causal = true,
                                                                .bias = false}));
  add("transformer_padded", inputs(input(3, 4), padding),
      repeat(1, transformer_block(2, {.hidden = 6, .dropout = 0, .activation = gelu(), .epsilon = 0.1})));

  add("lstm", input(3, 2) | lstm(3) | linear(2));
  add("lstm_state", inputs(input(2, 3), input(4, 2), input(4, 2)),
      lstm(2, {.layers = 2, .bias = false, .bidirectional = true}));
  add("gru_last", input(3, 2) | gru(2, {.bidirectional = true, .last_only = true}));
  add("gru_state", inputs(input(3, 3), input(2, 2)), gru(2, {.layers = 2}));
  add("rnn_state", inputs(input(3, 3), input(1, 2)), rnn(2));
  add("rnn_relu", inputs(input(2, 3), input(1, 2)), rnn(2, {.relu = true}));
  constexpr RecurrentOptions deep{.layers = 2, .bidirectional = true};
  add("lstm_lengths", inputs(input(4, 2), input<int>()),
      [=](Scope& self, Value x, Value lengths) { return lstm(3, deep)(self, x, 0, 0, lengths); });
  add("gru_lengths", inputs(input(4, 2), input<int>()),
      [=](Scope& self, Value x, Value lengths) { return gru(3, deep)(self, x, 0, lengths); });
}

void add_combinators() {
  add("sum_of", input(3) | sum_of(linear(3), identity(), tanh()));
  add("product_of", input(3) | product_of(linear(2), linear(2) | silu()));
  add("lambda", input(3) | as_layer(exp) |
                    as_layer([](Scope& self, Value x) { return x * self.parameter("gain", {3}, ones()); }));
  constexpr auto widening = input(3) | repeat(3, [](int i) { return linear(2 + i); });
  static_assert(widening.output() == Shape{4});
  add("repeat_indexed", widening);
  add("sequential", input(3) | Sequential().add(linear(2)).add(tanh()).add(named("head", linear(2))));
}

constexpr auto conv_bn(int width, int stride = 1) {
  return conv2d(width, 3, {.stride = stride, .padding = 1, .bias = false}) | batch_norm();
}

bool add_cases() {
  add("identity", input(4) | identity());
  add("relu", input(2, 5) | relu());
  add("sigmoid", input(7) | sigmoid());
  add("flatten", input(3, 2, 5) | flatten());
  add("dropout_eval", input(7) | dropout(0.3), {.mode = Mode::eval});
  add("linear", input(7) | linear(3));
  add("linear_sequence", input(3, 5) | linear(4, {.bias = false}));

  add("conv", input(3, 6, 5) | conv2d(4, 3));
  add("conv_pointwise", input(5, 3, 4) | conv2d(3, 1, {.bias = false}));
  add("conv_stride_remainder", input(2, 6, 8) | conv2d(3, 3, {.stride = 2}));
  add("conv_wide_padding", input(1, 2, 3) | conv2d(2, 3, {.padding = 3}));
  add("conv_per_axis",
      input(2, 7, 9) | conv2d(3, {2, 3}, {.stride = {3, 2}, .padding = {0, 2}, .dilation = {2, 3}}));
  add("conv_groups", input(4, 5, 5) | conv2d(6, {3, 2}, {.padding = 1, .groups = 2}));
  add("conv_depthwise", input(3, 5, 4) | conv2d(3, 3, {.stride = 2, .padding = 1, .groups = 3}));

  add("pool_remainder", input(3, 5, 7) | max_pool2d(2));
  add("pool_overlap_padded", input(2, 5, 6) | max_pool2d(3, {.stride = 2, .padding = 1}));
  add("pool_per_axis", input(2, 4, 8) | max_pool2d({3, 2}, {.stride = {1, 3}, .padding = {1, 0}}));
  add("global_avg_pool", input(3, 3, 5) | global_avg_pool());

  add("norm_flat", input(5) | batch_norm());
  add("norm_flat_eval", input(5) | batch_norm(), {.mode = Mode::eval});
  add("norm_sequence", input(2, 5) | batch_norm({.epsilon = 0.01, .momentum = 0.3, .affine = false}));
  add("norm_image", input(3, 4, 5) | batch_norm());
  add("norm_image_eval", input(3, 4, 5) | batch_norm(), {.mode = Mode::eval});

  add("conv_flatten_linear", input(2, 4, 5) | conv2d(3, 2) | flatten() | linear(4));
  add("conv_relu_pool", input(1, 4, 6) | conv2d(2, 3, {.padding = 1}) | relu() | max_pool2d(2));
  add("residual", input(4) | residual(linear(4) | sigmoid()));
  add("residual_shortcut", input(2, 5, 5) | residual(conv_bn(3, 2), conv2d(3, 1, {.stride = 2})) | relu());
  add("concat", input(2, 3, 4) | concat(conv2d(3, 1), identity(), conv_bn(2)));
  add("repeat", input(4) | repeat(3, linear(4) | sigmoid()));
  add("named", input(4) | named("stem", linear(5) | sigmoid()) | linear(3));

  add("mse", input(2, 3) | identity(), {.loss = mse()});
  add("cross_entropy", input(4) | linear(5), {.loss = cross_entropy()});
  add("cross_entropy_smoothed", input(5) | identity(), {.loss = cross_entropy({.label_smoothing = 0.2})});
  add("cross_entropy_pixels", input(3, 2, 5) | identity(), {.loss = cross_entropy()});
  add("cross_entropy_classes_last", input(3, 5) | identity(),
      {.loss = cross_entropy({.label_smoothing = 0.1, .axis = -1})});

  add_activations();
  add_windows();
  add_sample_norms();
  add_sequences();
  add_combinators();
  return true;
}

const bool cases_added = add_cases();

}  // namespace
}  // namespace lamina::test::cases_test
