// The fused bf16 plan against the plain mode. Every op rounds alike in both, so with exact sums they agree
// to the bit, and otherwise to the order of their sums.

#include "tests/support.hpp"

namespace lamina::test::fusion_test {
namespace {

/// The output and each parameter's gradient under a sum of the outputs.
Results outputs_and_gradients(const Model& model, const Tensor& x, bool plain) {
  const auto function = [&](Value batch) {
    const Value y = model(batch);
    std::vector<Value> weights;
    for (const NamedVariable& named : model.parameters()) weights.emplace_back(named.variable);
    std::vector<Value> results = gradients(sum(y * cast(y > 0, DType::f32)), weights);
    results.push_back(y);
    return results;
  };
  return Step(function, {.plain = plain})(x);
}

template <class Layers>
void expect_exact(const Network<Layers>& network, std::int64_t batch, Device device) {
  const Tensor x = random_integers(network.input.shape.inserted(0, batch), -1, 1, 0, DType::f32);
  std::vector<Results> runs;
  for (const bool plain : {false, true}) {
    const Model model(network,
                      {.device = plain ? Device::cpu() : device, .precision = Precision::bf16, .seed = 1});
    for (int seed = 1; const auto& [path, weight] : model.parameters())
      weight.set(random_integers(weight.shape(), -1, 1, seed++));
    runs.push_back(outputs_and_gradients(model, x, plain));
  }
  for (std::size_t i = 0; i < runs[0].size(); ++i)
    EXPECT_TRUE(same(runs[0][i], runs[1][i])) << "result " << i;
}

DEVICE_TEST(Fusion, BiasActivationAndDropoutInsideProducts) {
  expect_exact(input(50) | linear(84) | relu() | dropout(0.5) | linear(24) | relu() | linear(5), 77, device);
}

DEVICE_TEST(Fusion, ActivationWithPooling) {
  expect_exact(input(1, 19, 16) | conv2d(6, 5, {.padding = 2}) | relu() | max_pool2d(2) | conv2d(16, 3) |
                   relu() | max_pool2d(3, {.stride = 2, .padding = 1}) | dropout(0.5) | flatten() | linear(3),
               9, device);
}

DEVICE_TEST(Fusion, ResidualsAndTransposingMaps) {
  expect_exact(input(3, 12, 12) | conv2d(64, 1) | residual(conv2d(64, 1) | relu()) | max_pool2d(2) |
                   flatten() | linear(16),
               24, device);
}

/// Batch norm's forward sums are exact here, so both modes round and clip the same elements. Only the
/// backward sums differ, in float's last digits, which flips the rounding of a few bf16 gradients.
void expect_batch_norm_agrees(int width, std::int64_t batch, Device device) {
  const auto conv = [=](int stride) {
    return conv2d(width, 3, {.stride = stride, .padding = 1, .bias = false});
  };
  const auto network = input(width, 16, 16) | concat(conv(1) | batch_norm() | relu() | conv(2),
                                                     residual(conv(1) | batch_norm()) | relu() | conv(2),
                                                     conv(1) | batch_norm() | relu() | max_pool2d(2));
  std::vector<Snapshot> changes;
  for (const bool plain : {false, true}) {
    const Model model(network, {.device = device, .precision = Precision::bf16});
    for (int seed = 1; const auto& [path, weight] : model.parameters()) {
      if (weight.shape().rank() > 1) weight.set(random_integers(weight.shape(), -1, 1, seed++));
    }
    Optimizer optimizer(Sgd{.rate = 1, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true}, model);
    Step step([&](Value x, Value upstream) { optimizer.minimize(sum(model(x) * upstream)); },
              {.plain = plain});
    step(random_integers(network.input.shape.inserted(0, batch), -1, 1, 0),
         random_integers(network.output().inserted(0, batch), -1, 1, 99));
    changes.push_back(snapshot(model));
  }
  EXPECT_TRUE(near(changes[0], changes[1], 1e-3));
}

DEVICE_TEST(Fusion, BatchNormAroundThinConvolutions) { expect_batch_norm_agrees(16, 32, device); }
DEVICE_TEST(Fusion, BatchNormAroundWideConvolutions) {
  expect_batch_norm_agrees(64, device.is_cuda() ? 128 : 4, device);
}

DEVICE_TEST(Fusion, SoftmaxWithItsMetricsAndAdamInsideTheWeightGradient) {
  const Dataset data(random_integers({96, 40}, -1, 1, 1, DType::f32), random_integers({96}, 0, 9, 2));
  std::vector<Snapshot> weights;
  std::vector<Metrics> metrics;
  for (const bool plain : {false, true}) {
    Model model(input(40) | linear(10), {.device = device, .precision = Precision::bf16, .seed = 1});
    model.parameter("0.weight").set(random_integers({10, 40}, -1, 1, 3));
    // A large epsilon keeps the update proportional to the gradient, rather than to its sign.
    metrics.push_back(fit(model, data, cross_entropy({.label_smoothing = 0.1}),
                          Adam{.rate = 10, .epsilon = 1},
                          {.batch = 96, .progress = false, .step = {.plain = plain}})[0]
                          .train);
    weights.push_back(snapshot(model));
  }
  EXPECT_EQ(metrics[0].accuracy, metrics[1].accuracy);
  EXPECT_NEAR(metrics[0].loss, metrics[1].loss, 1e-5);
  EXPECT_TRUE(near(weights[0], weights[1], 1e-4));
}

DEVICE_TEST(Fusion, LargeMapsThatReuseTheirCoefficients) {
  const auto three = [](Value x, Value a, Value b, Value c) { return (x - a) * b + c; };
  const Tensor x = random_tensor({65'536, 64}, 0, DType::f32);
  const std::array k{random_tensor({64}, 1, DType::f32), random_tensor({64}, 2, DType::f32),
                     random_tensor({64}, 3, DType::f32)};
  EXPECT_TRUE(same(run_once(device, three, x, k[0], k[1], k[2]),
                   Step(three, {.device = Device::cpu(), .plain = true})(x, k[0], k[1], k[2])));
}

DEVICE_TEST(Profile, CountsEachLayerAndChangesNothing) {
  const Model model(input(2, 8, 8) | conv2d(4, 3) | relu() | flatten() | named("head", linear(5)),
                    {.device = device});
  Optimizer optimizer(Adam{}, model);
  Step step([&](Value x, Value labels) { optimizer.minimize(cross_entropy(model(x), labels)); });
  const Snapshot before = snapshot(model);
  const Profile profile = step.profile({random_tensor({6, 2, 8, 8}, 1), random_integers({6}, 0, 4, 2)});
  EXPECT_TRUE(same(snapshot(model), before));

  std::map<std::pair<std::string, bool>, double> flops;
  for (const Profile::Entry& entry : profile.layers()) {
    EXPECT_GT(entry.seconds, 0);
    EXPECT_GT(entry.bytes, 0);
    flops[{entry.layer, entry.backward}] = entry.flops;
  }
  constexpr double convolution = 2 * 6 * 36 * 4 * 18;
  constexpr double head = 2 * 6 * 144 * 5;
  EXPECT_EQ((flops[{"0", false}]), convolution);
  EXPECT_EQ((flops[{"0", true}]), convolution);  // the input needs no gradient
  EXPECT_EQ((flops[{"head", false}]), head);
  EXPECT_EQ((flops[{"head", true}]), 2 * head);
  EXPECT_NE(to_string(profile).find("GFLOP/s"), std::string::npos);
}

}  // namespace
}  // namespace lamina::test::fusion_test
