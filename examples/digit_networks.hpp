#pragma once

// The networks of the examples that draw or read handwritten digits.

#include <lamina/lamina.hpp>

namespace networks {

using namespace lamina;

namespace vae {
constexpr int latent = 16;

// clang-format off
// Gives the mean and the log-variance of each number of the code.
constexpr auto encoding = input(1, 28, 28)
    | flatten() | linear(512) | relu() | linear(256) | relu() | linear(2 * latent);
// Gives a logit for each pixel.
constexpr auto decoding = input(latent)
    | linear(256) | relu() | linear(512) | relu() | linear(28 * 28) | reshape({1, 28, 28});
// clang-format on
}  // namespace vae

namespace gan {
constexpr int latent = 64;

// clang-format off
// Gives pixels from -1 to 1.
constexpr auto generating = input(latent)
    | linear(128 * 7 * 7, {.bias = false}) | reshape({128, 7, 7}) | batch_norm() | relu()
    | conv_transpose2d(64, 4, {.stride = 2, .padding = 1, .bias = false}) | batch_norm() | relu()
    | conv_transpose2d(1, 4, {.stride = 2, .padding = 1}) | tanh();
// Gives the logit that an image is real.
constexpr auto judging = input(1, 28, 28)
    | conv2d(64, 4, {.stride = 2, .padding = 1}) | leaky_relu(0.2)
    | conv2d(128, 4, {.stride = 2, .padding = 1, .bias = false}) | batch_norm() | leaky_relu(0.2)
    | flatten() | linear(1);
// clang-format on
}  // namespace gan

namespace ctc {
constexpr int blank = 10;

inline Value reader(Scope& self, Value strips, Value lengths) {
  const Value features = self.apply("columns", linear(96) | relu(), strips);
  const Value states = self.apply("lstm", lstm(64, {.bidirectional = true}), features, 0, 0, lengths)[0];
  return log_softmax(self.apply("classes", linear(blank + 1), states), 2);
}
}  // namespace ctc

}  // namespace networks
