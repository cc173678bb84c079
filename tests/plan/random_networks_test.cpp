// Whatever the plan fuses, reorders or shares, it must train as the plain mode does.

#include <random>

#include "tests/support.hpp"

namespace lamina::test::random_networks_test {
namespace {

Value random_layer(Scope& self, const std::string& name, Value x, std::mt19937& random) {
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const int channels = static_cast<int>(x.shape()[1]);
  const int width = from(0, 1) == 0 ? from(1, 19) : 8 * from(1, 3);
  const int size = from(1, 3);
  const int step = from(1, 2);
  switch (from(0, 9)) {
    case 0: return self.apply(name, batch_norm({.epsilon = 0.1}), x);
    case 1: return relu(x + 0.1);
    case 2: return self.apply(name, max_pool2d(size + 1, {.stride = step, .padding = 1}), x);
    case 3:
      return self.apply(
          name, residual(conv2d(channels, 3, {.padding = 1, .groups = step == 1 ? 1 : channels}) | sigmoid()),
          x);
    case 4: return self.apply(name, concat(conv2d(width, 1), identity(), dropout(0.3)), x);
    case 5: return self.apply(name, linear(width), transpose(x, size, step + 1));
    // Unsquared, its padding would equal its mean, and rounding would break the ties of a later pooling.
    case 6:
      return square(3 * softmax(pad(slice(x, size, 0, x.shape()[size], step), step + 1, 1, size), size));
    case 7: return x * sigmoid(mean(x, {2, 3}, true)) - amax(x, size, true);
    default: return self.apply(name, conv2d(width, size, {.stride = step, .padding = size / 2}), x);
  }
}

/// The weights, statistics and input gradient after two steps, as one list.
Tensor train_random_network(unsigned seed, Device device, bool plain) {
  std::mt19937 sizes(seed);
  const auto up_to = [&](unsigned most) { return static_cast<std::int64_t>(1 + sizes() % most); };
  const Shape batch{up_to(9), up_to(5), 2 + up_to(20), 2 + up_to(20)};
  const auto network = [seed](Scope& self, Value x) {
    std::mt19937 random(seed + 1000);
    for (unsigned left = 2 + random() % 6; left > 0; --left)
      x = random_layer(self, std::to_string(left), x, random);
    return self.apply("head", flatten() | linear(4), x);
  };
  const Model model(inputs(input(batch.erased(0))), network,
                    {.device = device, .precision = Precision::f64, .seed = 1});
  Optimizer optimizer(Sgd{.rate = 0.01, .momentum = 0.9}, model);
  Step step(
      [&](Value x, Value labels) {
        const Value loss = cross_entropy(model(x), labels);
        optimizer.minimize(loss);
        return gradient(loss, x);
      },
      {.plain = plain, .distributed = !plain});
  std::vector<double> all;
  for (int i = 0; i < 2; ++i)
    all = step(random_tensor(batch, i), random_integers({batch[0]}, 0, 3, i)).to_vector<double>();
  for (const auto& [path, tensor] : snapshot(model)) {
    for (const double value : tensor.to_vector<double>()) all.push_back(value);
  }
  return list_of(all);
}

DEVICE_TEST(RandomNetworks, TrainAsInThePlainMode) {
  for (unsigned seed = 0; seed < (device.is_cuda() ? 16 : 200); ++seed) {
    EXPECT_TRUE(near(train_random_network(seed, device, false),
                     train_random_network(seed, Device::cpu(), true), 1e-10))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace lamina::test::random_networks_test
