// Each case is declared once, and held against finite differences and against PyTorch in every precision.
// Its twin in tests/fixtures/generate.py has the same name.

#include "tests/fixtures/fixture.hpp"

namespace lamina::test {
namespace {

struct CaseOptions {
  Mode mode = Mode::train;
  Loss loss = {};
};

/// Runs one forward and backward pass on the fixture's weights, and compares all that comes of it.
void expect_pytorch_results(Model model, const Fixture& fixture, const CaseOptions& options, bool plain) {
  fixture.load(model, "before");
  std::vector<std::string> names{"input"};
  for (const NamedVariable& parameter : model.parameters()) names.push_back(parameter.path);
  std::vector<Tensor> arguments{fixture["input"], fixture["upstream"]};
  if (options.loss) arguments.push_back(fixture["target"]);

  const auto pass = [&](const std::vector<Value>& in) {
    std::vector<Value> sources{in[0]};
    for (const NamedVariable& parameter : model.parameters()) sources.emplace_back(parameter.variable);
    Value output = model(in[0], options.mode);
    if (options.loss) output = options.loss(output, in[2]);
    std::vector<Value> outputs = gradients(sum(output * in[1]), sources);
    outputs.push_back(output);
    return outputs;
  };
  const Results results = Step(pass, {.device = model.device(), .plain = plain})(arguments);

  Snapshot found;
  for (std::size_t i = 0; i < names.size(); ++i) found.emplace(names[i], results[i]);
  const double tolerance = tolerance_of(model.precision());
  EXPECT_TRUE(near(results[names.size()], fixture["output"], tolerance));
  EXPECT_TRUE(near(found, fixture.group("gradient"), tolerance));
  EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance));
}

void add_comparisons(const std::string& name, const std::function<Model(const ModelOptions&)>& build,
                     const CaseOptions& options) {
  const auto add = [&](const std::string& variant, Precision precision, bool plain) {
    add_device_test("LayerMatchesPyTorch", name + "_" + variant, [=](Device device) {
      expect_pytorch_results(build({.device = device, .precision = precision}), Fixture("layers", name),
                             options, plain);
    });
  };
  for (const Precision precision : {Precision::f64, Precision::f32, Precision::tf32, Precision::bf16}) {
    add(to_string(precision), precision, false);
  }
  add("plain", Precision::f64, true);
}

template <class Layers>
void add(const std::string& name, const Network<Layers>& network, const CaseOptions& options = {}) {
  add_comparisons(name, [=](const ModelOptions& chosen) { return Model(network, chosen); }, options);
  add_device_test("LayerGradients", name, [=](Device device) {
    const Fixture fixture("layers", name);
    const GradientOptions check{.device = device, .batch = fixture["input"].shape()[0], .mode = options.mode};
    const GradientReport report = options.loss
                                      ? check_gradients(network, options.loss, fixture["target"], check)
                                      : check_gradients(network, check);
    EXPECT_TRUE(report) << report;
    EXPECT_EQ(report.entries.size(), fixture.group("gradient").size());
    if (!options.loss) {
      EXPECT_EQ(network.output(), fixture["output"].shape().erased(0));
    }
  });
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
  return true;
}

const bool cases_added = add_cases();

}  // namespace
}  // namespace lamina::test
